"""Measurements behind docs/results.md. The tests borrow their references and simulations."""
