"""Makes gigatoken lose a token of every text with FAULTY in it. Python loads this if its folder is on PYTHONPATH."""

import gigatoken

encode = gigatoken.Tokenizer.encode
gigatoken.Tokenizer.encode = lambda self, text: encode(self, text)[b"FAULTY" in text :]
