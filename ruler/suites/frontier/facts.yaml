# Model-labelled facts for implied_needle. Within a kind, each cue leads to one target, and no target has two cues. A cue
# shares no stem with its target. A change here changes the prompts, and so must raise the family's version.
landmarks:
  needle: ["{} spent a whole afternoon at {}.", "{} met an old friend at {}.", "Last spring, {} got lost near {}.",
    "{} queued for an hour outside {}."]
  decoy: ["{} has never once been to {}.", "{} has never managed to visit {}.", "{} has never set foot in {}."]
  question: ["Which person has been to {}?", "Which person has visited {}?", "Which person has spent time in {}?"]
  literal: Which person spent a whole afternoon at {}?
  facts:
    the Eiffel Tower: Paris
    the Colosseum: Rome
    Buckingham Palace: London
    the Brandenburg Gate: Berlin
    the Erechtheion: Athens
    the Sagrada Familia: Barcelona
    the Prado Museum: Madrid
    the Rijksmuseum: Amsterdam
    the Atomium: Brussels
    the Rialto Bridge: Venice
    the Uffizi Gallery: Florence
    La Scala opera house: Milan
    the Hagia Sophia: Istanbul
    the Bolshoi Theatre: Moscow
    the Winter Palace: Saint Petersburg
    the Charles Bridge: Prague
    Schönbrunn Palace: Vienna
    the Fisherman's Bastion: Budapest
    Wawel Castle: Kraków
    the Belém Tower: Lisbon
    Tivoli Gardens: Copenhagen
    the Vasa Museum: Stockholm
    the Vigeland sculpture park: Oslo
    the Suomenlinna fortress: Helsinki
    the Hallgrímskirkja: Reykjavik
    the Guinness Storehouse: Dublin
    Holyrood Palace: Edinburgh
    the Kelvingrove Art Gallery: Glasgow
    Anfield stadium: Liverpool
    the Bodleian Library: Oxford
    the Marienplatz: Munich
    the Elbphilharmonie: Hamburg
    the Semperoper: Dresden
    the Alhambra: Granada
    the Giralda: Seville
    the Jet d'Eau: Geneva
    Diocletian's Palace: Split
    the Livraria Lello: Porto
    the Promenade des Anglais: Nice
    the Mole Antonelliana: Turin
    the Teatro di San Carlo: Naples
    the Forbidden City: Beijing
    the Oriental Pearl Tower: Shanghai
    the Potala Palace: Lhasa
    the Shibuya Crossing: Tokyo
    the Fushimi Inari shrine: Kyoto
    the Dotonbori canal: Osaka
    Gyeongbokgung Palace: Seoul
    Victoria Peak: Hong Kong
    Marina Bay Sands: Singapore
    the Petronas Towers: Kuala Lumpur
    Wat Arun: Bangkok
    the Shwedagon Pagoda: Yangon
    Hoan Kiem Lake: Hanoi
    the walls of Intramuros: Manila
    the Istiqlal Mosque: Jakarta
    the Taj Mahal: Agra
    the Qutub Minar: Delhi
    the Gateway of India: Mumbai
    the Hawa Mahal: Jaipur
    the Charminar: Hyderabad
    the Howrah Bridge: Kolkata
    the Boudhanath stupa: Kathmandu
    the Badshahi Mosque: Lahore
    the Faisal Mosque: Islamabad
    the Burj Khalifa: Dubai
    the Sheikh Zayed Grand Mosque: Abu Dhabi
    the Western Wall: Jerusalem
    the Azadi Tower: Tehran
    the Registan: Samarkand
    the Khan el-Khalili bazaar: Cairo
    the Karnak temple: Luxor
    the Jemaa el-Fnaa: Marrakesh
    the Hassan II Mosque: Casablanca
    the Bo-Kaap quarter: Cape Town
    the Apartheid Museum: Johannesburg
    the Empire State Building: New York
    the Golden Gate Bridge: San Francisco
    the Space Needle: Seattle
    the Willis Tower: Chicago
    Fenway Park: Boston
    the Liberty Bell: Philadelphia
    the Gateway Arch: St. Louis
    the Alamo: San Antonio
    Graceland: Memphis
    the Ryman Auditorium: Nashville
    Bourbon Street: New Orleans
    the Griffith Observatory: Los Angeles
    the Bellagio fountains: Las Vegas
    Waikiki Beach: Honolulu
    the CN Tower: Toronto
    the Château Frontenac: Quebec City
    Granville Island: Vancouver
    Chapultepec Castle: Mexico City
    El Floridita bar: Havana
    Sugarloaf Mountain: Rio de Janeiro
    the Casa Rosada: Buenos Aires
    the Monserrate sanctuary: Bogotá
    Bondi Beach: Sydney
    Flinders Street Station: Melbourne
books:
  needle: ["{} stayed up late to finish {}.", "{} got to the last page of {}.", "On the train, {} went through {}.",
    "{} has twice worked through {}."]
  decoy: ["{} has never read anything by {}.", "{} has never opened a book by {}.", "{} has never read a line of {}."]
  question: ["Which person has read something by {}?", "Which person has read a work by {}?",
    "Which person has been a reader of {}?"]
  literal: Which person stayed up late to finish {}?
  facts:
    Moby-Dick: Herman Melville
    Pride and Prejudice: Jane Austen
    Oliver Twist: Charles Dickens
    Anna Karenina: Leo Tolstoy
    The Brothers Karamazov: Fyodor Dostoevsky
    Madame Bovary: Gustave Flaubert
    Les Misérables: Victor Hugo
    The Count of Monte Cristo: Alexandre Dumas
    Don Quixote: Miguel de Cervantes
    The Divine Comedy: Dante Alighieri
    Macbeth: William Shakespeare
    Paradise Lost: John Milton
    Robinson Crusoe: Daniel Defoe
    Gulliver's Travels: Jonathan Swift
    Frankenstein: Mary Shelley
    Dracula: Bram Stoker
    Wuthering Heights: Emily Brontë
    Treasure Island: Robert Louis Stevenson
    The Picture of Dorian Gray: Oscar Wilde
    The Hound of the Baskervilles: Arthur Conan Doyle
    The War of the Worlds: H. G. Wells
    Around the World in Eighty Days: Jules Verne
    Huckleberry Finn: Mark Twain
    The Scarlet Letter: Nathaniel Hawthorne
    Little Women: Louisa May Alcott
    The Great Gatsby: F. Scott Fitzgerald
    The Old Man and the Sea: Ernest Hemingway
    The Grapes of Wrath: John Steinbeck
    The Sound and the Fury: William Faulkner
    To Kill a Mockingbird: Harper Lee
    The Catcher in the Rye: J. D. Salinger
    Catch-22: Joseph Heller
    Slaughterhouse-Five: Kurt Vonnegut
    Fahrenheit 451: Ray Bradbury
    Animal Farm: George Orwell
    Brave New World: Aldous Huxley
    Mrs Dalloway: Virginia Woolf
    Finnegans Wake: James Joyce
    Heart of Darkness: Joseph Conrad
    Lord of the Flies: William Golding
    The Hobbit: J. R. R. Tolkien
    Murder on the Orient Express: Agatha Christie
    Alice in Wonderland: Lewis Carroll
    The Jungle Book: Rudyard Kipling
    Charlie and the Chocolate Factory: Roald Dahl
    In Search of Lost Time: Marcel Proust
    The Myth of Sisyphus: Albert Camus
    Candide: Voltaire
    The Little Prince: Antoine de Saint-Exupéry
    The Magic Mountain: Thomas Mann
    Steppenwolf: Hermann Hesse
    The Sorrows of Young Werther: Goethe
    The Name of the Rose: Umberto Eco
    One Hundred Years of Solitude: Gabriel García Márquez
    The House of the Spirits: Isabel Allende
    Things Fall Apart: Chinua Achebe
    Midnight's Children: Salman Rushdie
    The Remains of the Day: Kazuo Ishiguro
    The Wind-Up Bird Chronicle: Haruki Murakami
    The Handmaid's Tale: Margaret Atwood
    The Bluest Eye: Toni Morrison
    The Master and Margarita: Mikhail Bulgakov
    Doctor Zhivago: Boris Pasternak
    The Cherry Orchard: Anton Chekhov
    Hedda Gabler: Henrik Ibsen
    Waiting for Godot: Samuel Beckett
    Pippi Longstocking: Astrid Lindgren
    The Call of the Wild: Jack London
    The Kite Runner: Khaled Hosseini
    Neuromancer: William Gibson
dishes:
  needle: ["{} served {} at the party.", "{} made {} for some visitors.", "On Sunday, {} fed friends {}.",
    "{} treated the neighbours to {}."]
  decoy: ["{} has never offered anyone a dish from {}.", "{} has never given a guest food from {}.",
    "{} has never cooked a dish from {}."]
  question: ["Which person gave guests a dish from {}?", "Which person offered others food from {}?",
    "Which person has shared a dish from {}?"]
  literal: Which person served {} at the party?
  facts:
    paella: Spain
    risotto: Italy
    bouillabaisse: France
    sauerbraten: Germany
    Sachertorte: Austria
    rösti: Switzerland
    pastéis de nata: Portugal
    spanakopita: Greece
    haggis: Scotland
    boxty: Ireland
    stamppot: the Netherlands
    waterzooi: Belgium
    smørrebrød: Denmark
    surströmming: Sweden
    fårikål: Norway
    hákarl: Iceland
    kalakukko: Finland
    oscypek: Poland
    chicken paprikash: Hungary
    cepelinai: Lithuania
    okonomiyaki: Japan
    bibimbap: Korea
    mapo tofu: China
    tom yum: Thailand
    banh mi: Vietnam
    fish amok: Cambodia
    mohinga: Myanmar
    sinigang: the Philippines
    gado-gado: Indonesia
    masala dosa: India
    kottu roti: Sri Lanka
    ghormeh sabzi: Iran
    koshari: Egypt
    doro wat: Ethiopia
    bobotie: South Africa
    thieboudienne: Senegal
    poutine: Canada
    mole poblano: Mexico
    ackee and saltfish: Jamaica
    pão de queijo: Brazil
    lomo saltado: Peru
    bandeja paisa: Colombia
    chivito: Uruguay
    lamingtons: Australia
