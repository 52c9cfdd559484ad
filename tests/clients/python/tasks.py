"""What the Celery and RQ workers run."""

from celery import Celery


def reverse(value):
    return value[::-1]


def join(parts):
    return "".join(parts)


def fail(message):
    raise ValueError(message)


# The worker's broker and backend come from its command line.
app = Celery()
for function in (reverse, join, fail):
    app.task(function)
