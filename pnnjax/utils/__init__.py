"""Helpers that know nothing about networks or bounds."""
