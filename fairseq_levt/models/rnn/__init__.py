"""The parts of the RNN that are not fairseq's LSTM, to which `plugin.models.rnn` adds them."""
