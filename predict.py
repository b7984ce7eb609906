"""Raw text to frames: intents, and slots with their character offsets.

python predict.py RUN "play some jazz and set an alarm for 7 am"
python predict.py RUN < utterances.txt
python predict.py RUN --explain "play some jazz"
python predict.py RUN --sheet to-correct.csv < log.txt

In a program, `joint_slu.Predictor(RUN)(text)` gives the same frame.
"""

from joint_slu.cli.predict import main

if __name__ == "__main__":
    main()
