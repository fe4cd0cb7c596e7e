"""Generate -> predict -> score, and the adaptive search. Progress goes to a callback."""
