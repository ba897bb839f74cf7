"""One backend for each form of model. A backend converts clips to inputs, and a batch of inputs to logits."""
