"""Reading users' data files and writing predictions. Does not import Keras."""
