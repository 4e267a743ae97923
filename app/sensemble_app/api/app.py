"""The application."""

import functools
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from starlette.concurrency import run_in_threadpool

from sensemble_solvers import __version__

from ..settings import Settings
from ..workers.executor import Executor
from .console import pages, views
from .guard import Guard
from .openapi import describe
from .problems import report_errors_as_problems
from .queries import QueryWarnings
from .routes import jobs, plans, results, status, tensors
from .service import Service


def create_app(settings: Settings, executor: Executor | None = None) -> FastAPI:
    """Opens the store at once. Workers run for the application's lifespan."""
    service = Service(settings, executor)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        await run_in_threadpool(service.start)
        yield
        await run_in_threadpool(service.stop)

    app = FastAPI(
        title="Sensemble",
        version=__version__,
        summary="One ODE model, many parameter sets, exact derivatives.",
        lifespan=lifespan,
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.service = service
    for module in (jobs, plans, results, tensors, status, views, pages):
        app.include_router(module.router)
    report_errors_as_problems(app)
    app.add_middleware(QueryWarnings)
    app.add_middleware(Guard, settings=settings, metrics=service.metrics)
    app.openapi = functools.cache(lambda: describe(app))  # type: ignore[method-assign]
    return app
