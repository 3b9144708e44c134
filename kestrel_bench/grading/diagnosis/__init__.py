"""Why an episode fell short, worked out by code from its calls and the ground truth."""
