"""A comparison's verdict in plain sentences, for a reader who has never heard of the benchmark."""

from collections.abc import Iterable, Iterator, Sequence

from ruler.analyse.choice import Choice, Offer
from ruler.core.lengths import short_length
from ruler.plan.cost import dollars

_WORDS_A_TOKEN = 0.75
_MOST_NAMES = 5


def headline(choice: Choice) -> str:
    if choice.need:
        needed = f"{short_length(choice.need)} tokens"
        return (
            f"For {needed}, choose {choice.holding[0].name}"
            if choice.holding
            else f"No model is shown to hold {needed}"
        )
    leaders = choice.leaders
    if not leaders:
        return "No model passes at any length tested" if _scored(choice) else "There are no results yet"
    if len(choice.offers) == 1:
        return f"{leaders[0].name} makes good use of {_reach(leaders[0])}"
    bargain = _bargain(choice)
    if not bargain and len(leaders) > 1 and not _is_cheaper(leaders[0], leaders[1]):
        return f"{_names(leaders)} are tied"
    pick = bargain or leaders[0]
    is_open = any(offer.is_cut_short for offer in _scored(choice) if offer is not pick)
    return f"{pick.name} leads so far" if is_open else f"Choose {pick.name}"


def sentences(choice: Choice) -> list[str]:
    found = [*(_on_need(choice) if choice.need else _on_leaders(choice)), *_on_the_unfinished(choice)]
    return found + list(_on_certainty(choice))


def _bargain(choice: Choice) -> Offer | None:
    bargain = choice.bargain
    return bargain if bargain and _is_cheaper(bargain, choice.leaders[0]) else None


def _on_leaders(choice: Choice) -> Iterator[str]:
    if not (leaders := choice.leaders):
        return
    best, bargain = leaders[0], _bargain(choice)
    pick, request = bargain or best, f"request of {short_length(choice.compared_at or 0)} tokens"
    words = f"{float(f'{_WORDS_A_TOKEN * (pick.card.effective_length or 0):.2g}'):,.0f}"
    uses = f"makes good use of {_reach(pick)} (about {words} words)"
    cost = "" if pick.request_cost is None else f" A {request} costs {_price(pick)}."
    if bargain:
        yield f"{pick.name} {uses}. No other model is shown to use more, and it is the cheapest that does.{cost}"
        yield f"{best.name} scores higher, and costs {_price(best)} for that request."
    elif len(leaders) > 1:
        yield f"{_names(leaders)} are tied for first place: the samples cannot tell them apart."
        if _is_cheaper(best, second := leaders[1]):
            cost = f" It is the cheaper choice: {_price(best)} for a {request}"
            cost += f", against {_price(second)} for {second.name}."
        yield f"{best.name} {uses}.{cost}"
    elif best.card.bar.keep or not _reaches_furthest(best, choice):
        yield f"{best.name} has the best scores, and {uses}.{cost}"
    else:
        others = [offer.card for offer in _scored(choice) if offer is not best]
        is_most = bool(others) and not any(card.is_lower_bound for card in others)
        yield f"{best.name} {uses}{', the most of these models' * is_most}.{cost}"
    cheaper = [offer for offer in choice.offers if offer.card.effective_length and _is_cheaper(offer, pick)]
    if cheaper and not pick.card.bar.keep:
        other = max(cheaper, key=lambda offer: (offer.card.effective_length or 0, -(offer.request_cost or 0)))
        enough = short_length(other.card.effective_length or 0)
        yield f"If {enough} tokens are enough, {other.name} costs less: {_price(other)} for that request."


def _price(offer: Offer) -> str:
    return dollars(offer.request_cost or 0)


def _on_need(choice: Choice) -> Iterator[str]:
    needed = short_length(choice.need or 0)
    if holding := choice.holding:
        prices = [
            f"{each.name} ({'price unknown' if each.cost_at_need is None else dollars(each.cost_at_need)})"
            for each in holding
        ]
        start = f"{len(holding)} models hold {needed}. With the price of one such request, the cheapest first:"
        yield (
            f"{start} {', '.join(prices)}." if len(holding) > 1 else f"Only {prices[0][:-1]} a request) holds {needed}."
        )
    endings = {"too_close": f"Too close to call at {needed}", "untested": f"Not shown either way at {needed}"}
    for holds, words in (*endings.items(), ("no", f"Not good enough at {needed}")):
        if group := [offer for offer in _scored(choice) if offer.holds == holds]:
            yield f"{words}: {_names(group)}."
    if choice.common_bar is not None:
        yield f"Every model is held to the best one's pass mark, {choice.common_bar:.1f}."


def _on_the_unfinished(choice: Choice) -> Iterator[str]:
    for offer in choice.offers:
        model, effective = offer.card.model, offer.card.effective_length
        if model.problem:
            yield f"{offer.name} {'is unfinished' if offer.card.counted else 'has no result'}. {model.problem}"
        elif offer.is_cut_short:
            why = "ran out of money" if offer.is_capped else "was stopped"
            why = "is still running" if model.is_being_written else why
            after = f" after {short_length(effective)}, which it holds. It may hold more" if effective else ""
            yield f"{offer.name} {why}{after}."


def _on_certainty(choice: Choice) -> Iterator[str]:
    cards = [offer.card for offer in _scored(choice)]
    if not cards:
        return
    confidence = min((card.search.confidence for card in cards if card.search), default=0.95)
    sure = f"How sure: passes, fails and ties are judged at {100 * confidence:g}% confidence"
    close = [offer for offer in _scored(choice) if any(each.too_close for each in offer.card.counted)]
    sure += f". A length is too close to call for {_names(close)}" if close else ""
    rough = "This is a first look, with fewer tasks or samples than a full test has."
    yield f"{sure}. {rough}" if any(card.is_screening for card in cards) else f"{sure}."


def _scored(choice: Choice) -> list[Offer]:
    return [offer for offer in choice.offers if offer.card.counted]


def _reaches_furthest(offer: Offer, choice: Choice) -> bool:
    others = (other.card.effective_length or 0 for other in choice.offers if other is not offer)
    return (offer.card.effective_length or 0) > max(others, default=0)


def _is_cheaper(offer: Offer, other: Offer) -> bool:
    """By more than the luck of a cache or a tokenizer."""
    return offer.request_cost is not None and offer.request_cost < 0.95 * (other.request_cost or 0)


def _reach(offer: Offer) -> str:
    return f"{'at least ' * offer.card.is_lower_bound}{short_length(offer.card.effective_length or 0)} tokens"


def _names(offers: Iterable[Offer]) -> str:
    names: Sequence[str] = [offer.name for offer in offers]
    if len(names) > _MOST_NAMES:
        names = [*names[: _MOST_NAMES - 1], f"{len(names) - _MOST_NAMES + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
