"""Evaluates the gate: which scripted shortcuts get merged, and which honest changes do not?"""
