"""The models before the transformer, all of them recurrent: seq2seq, the BiLSTM and ELMo."""
