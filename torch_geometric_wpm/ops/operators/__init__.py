"""The registrations of the operators, by area."""
