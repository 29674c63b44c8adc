"""Work for the RQ and Celery workers that the tests start."""

import os

from celery import Celery  # type: ignore[import-untyped]

URL = os.environ.get("PAVO_COMPAT_URL", "redis://127.0.0.1:1")


def divide(dividend: int, divisor: int) -> float:
    return dividend / divisor


def total(numbers: list[float]) -> float:
    return sum(numbers)


def celery_app(url: str) -> Celery:
    app = Celery("jobs", broker=url, backend=url)
    app.task(divide, name="divide")
    app.task(total, name="total")
    return app


app = celery_app(URL)
