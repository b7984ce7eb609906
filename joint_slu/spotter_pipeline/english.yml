# The English phrases that spotter's rules look for. To replace some of these lists, put yours in a
# file, and train with --set phrases=FILE. An entry matches whole words, whatever their letter case
# and apostrophes. It may be a regular expression, in which each punctuation mark is a word, and a
# slot's value is written as _, or as 0 if it starts with a digit.

# These end a clause, as punctuation does. Several requests need one of them before the last.
joining: [and, then, also, but, plus, so, after that, as well as, actually, "&"]

# The words after one of these are a message for someone else: "tell Sam to call a taxi".
quoting:
  - saying|["“]|(tell|ask|remind|text|message) (?!me |us )(\w+ ){1,2}?(to|that)

# These are never part of a request's content.
fillers:
  - hi|hello|hey|there|good (morning|afternoon|evening|day)|thanks|thank you|cheers|bye
  - please|pls|yes|yeah|no|nope|nah|for now|ok|okay|oh|um|well|wait|sorry|just|really|now|ever

# These may surround the value that the bot has asked for: "it's 48213".
replying: [its, it is, thats, that is, to, from, on, in, at, for, a, an, the]

# A clause that starts with one of these may be a refusal. Fillers and punctuation are skipped.
refusals:
  - (dont|do not)(?! (know|have|see|understand|remember|think|forget|mind|like|seem|worry)\b)
  - never(?! (got|had|saw|heard|came|made|paid|been|mind|\w+[^e]ed)\b)
  - never ?mind(?= .)|\S+(?=.* never ?mind$)
  - (i |we )(dont|do not|no longer) (want|wanna|need|wish|intend|plan)
  - (i |we )?(no longer|not) (want|need|interested|going to|asking|looking|planning)
  - (im|i am|we are|were) (not|no longer) (interested|going to|gonna|asking|looking|planning)
  - (im|i am|we are|were) not(?= (?!(see|gett|receiv|find|hear|be|hav|feel)ing\b)\w+ing\b)
  - no(?= (transfer|payment|booking|reservation|purchase|appointment|visit|ticket)s?( (please|thanks|needed|for me|today|yet|(right |for )?now))*$)
  - (i|we) (wont|will not)(?! (have|be (?!\w+ing\b)))
  - (i|we) (would not like|(didnt|did not|never) (ask|say|said|tell) (you )?to)
  - (you|we) (dont|do not) (have|need) to|(you|we) (neednt|shouldnt|mustnt|(need|should|must) not)
  - (i |we |id |ive )?(would |have )?(rather|prefer|decided|better) not
  - (lets|(can|could) you|make sure) not|(theres |is )?(no|isnt any) (need|reason)

# These are removed from a refusal to test it, and are never corrected as typos.
negations: [dont, wont, cant, didnt, doesnt, isnt, neednt, shouldnt, mustnt, not, never mind,
            nevermind, never, no longer, no]

# These carry a negation on to the next clause or value: "no pool or gym".
continuing: [or, nor]

# A clause made of one of these and fillers retracts the clauses before it.
retractions:
  - never ?mind( that| it)?|nvm|(forget|ignore|disregard|scratch|scrap|strike) (about )?(it|that)
  - cancel that|(i )?take (it|that) back|(i |ive )?changed my mind|dont( bother| do (it|that))?

# A clause with one of these refers back to the clause before it.
pronouns: [it, them]

# The value after one of these is excluded: "without a pool". Alone, "no" often means "number".
excluding:
  - (?<!why )not|(with|but|and|,) no(?! 0)|without|except|excluding|instead of|(rather|other) than
  - (anything|anywhere|anyone|everything|(any|every) \w+) but

# The value after one of these replaces the last one of its type: "Tuesday, no sorry, Wednesday".
correcting:
  - i meant?|make that|or rather|no (wait|sorry)
  - (?<=[,.—-] )(no ,|no(?= 0)|wait|sorry|oops|actually|make it)

# These may occur between such a phrase and its value.
linking: [a, an, the, any, my, on, in, at, for, to, from]
