version: "3.1"
nlu:
- intent: play
  examples: |
    - play [jazz](genre)
    - play [blues](genre)!
    - Play [rock](genre)
    - play [hip hop]{"entity": "genre", "value": "rap"}
    - play [hip-hop](genre:rap) and then [jazz](genre)
    - play the [blues](genre)
    - play me [rock](genre)
    - play the list
- intent: wake
  examples: |
    - wake me at [6:30](time)
    - wake me at [7am](time)
    - Wake me at [8](time)!
    - wake me at [noon](time:12:00)
    - wake me
    - wake me at [5:15](time)
    - set [9 am](time)
- intent: greet
  examples: |
    - hi
    - hello
    - hey there
    - good morning
    - hi there
- synonym: jazz
  examples: |
    - bebop
- lookup: genre
  examples: |
    - soul
    - funk
