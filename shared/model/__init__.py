"""The one encoder, for training, mining, evaluation and export alike."""
