"""Citations on SQuAD questions with distracting documents."""
