"""Warnings at submission, about what a request asks for and will not get.

Each function yields lines that name the cause and what to do. None of them changes the job.
"""
