# ruler --wording data/examples/wording.yaml ...
# The needle tasks in German. Entries that are left out keep the official wording.
noise: "Der Fluss fließt ruhig. Die Brücke ist alt. Ein Zug fährt vorbei."
niah:
  needle: "Ein geheimer Code für {key} lautet: {value}."
  template: "Im folgenden Text stehen geheime Codes.\n{context}\nWelche geheimen Codes nennt der Text für {query}?"
  answer_prefix: " Die geheimen Codes für {query} lauten"
  template_singular: "Im folgenden Text steht ein geheimer Code.\n{context}\nWelchen geheimen Code nennt der Text für {query}?"
  answer_prefix_singular: " Der geheime Code für {query} lautet"
