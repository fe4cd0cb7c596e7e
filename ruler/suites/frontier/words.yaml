# Model-labelled word lists. A change to them changes the prompts, and so must raise the families' versions.

# nth_reply. The three lists have the same, even, length.
colours: >-
  amber apricot aqua azure beige black blue bronze brown burgundy charcoal chestnut cobalt copper coral cream crimson cyan
  emerald gold green grey indigo ivory jade khaki lavender lemon lilac lime magenta maroon mauve mint navy ochre olive
  orange peach pink plum purple red ruby scarlet silver teal white
teams: >-
  Anchor Arrow Aspen Badger Beacon Birch Bison Boulder Canyon Cedar Comet Compass Condor Delta Dune Eagle Ember Falcon Fern
  Fox Glacier Granite Harbour Hawk Heron Jaguar Lantern Lynx Maple Meadow Meteor Orbit Otter Panther Pine Prairie Quartz
  Raven Ridge River Sparrow Spruce Summit Thunder Tiger Tundra Willow Wolf
cities: >-
  Accra Ankara Athens Austin Berlin Bogota Boston Bristol Cairo Calgary Chicago Dakar Dallas Delhi Denver Dublin Geneva
  Glasgow Hamburg Hanoi Havana Houston Jakarta Lagos Leeds Lima Lisbon London Lyon Madrid Manila Milan Munich Nairobi Naples
  Osaka Oslo Ottawa Paris Perth Prague Quito Riga Seattle Seoul Sydney Toronto Vienna

# state_tracking. Their number is a prime, and more than a story has events.
places: >-
  airport aquarium arcade attic bakery balcony barn beach bridge cafe canteen castle cellar cemetery chapel cinema clinic
  courthouse dairy factory forest foundry gallery garage garden greenhouse gym hangar harbour hotel island kitchen
  laboratory laundry library lighthouse market meadow mill monastery museum nursery observatory orchard palace pharmacy
  playground quarry restaurant school shipyard stable stadium station studio theatre tower vineyard warehouse workshop zoo

# tally. Each class has as many words, and no word has a common meaning in another class.
classes:
  animal: >-
    badger beaver camel cheetah dolphin donkey elephant ferret giraffe gorilla hamster hedgehog heron kangaroo lizard
    ostrich otter penguin rabbit squirrel tortoise walrus wolf zebra
  fruit: >-
    apricot banana blueberry cherry cranberry fig gooseberry grape tangerine guava lemon lychee mango melon nectarine
    papaya peach pear persimmon pineapple plum pomegranate raspberry strawberry
  instrument: >-
    accordion bagpipe banjo bassoon cello clarinet flute glockenspiel guitar harmonica harp harpsichord lute mandolin oboe
    piano saxophone sitar tambourine trombone trumpet tuba ukulele violin
  vehicle: >-
    airliner ambulance bicycle bus canoe ferry hatchback helicopter kayak limousine locomotive lorry minivan moped
    motorcycle rickshaw sailboat scooter snowmobile submarine taxi tram truck yacht
  garment: >-
    blazer blouse cardigan cloak coat dress gown hoodie jacket kilt kimono nightgown overcoat parka poncho raincoat robe
    sari scarf shirt skirt sweater tuxedo waistcoat
  tool: >-
    axe chisel corkscrew crowbar hacksaw hammer hatchet hoe mallet pickaxe pitchfork rake sander scythe screwdriver shovel
    sickle sledgehammer spade spanner trowel tweezers vise wrench
notes:
  - I keep thinking about that {}.
  - The {} was smaller than expected.
  - Someone asked me about the {}.
  - I finally photographed the {}.
  - We argued about the {} again.
  - Nobody noticed the {} today.
  - I drew the {} from memory.
  - The {} came up at dinner.
  - My neighbour mentioned the {}.
  - I dreamed of that {} again.
