"""The app's description, the next case, batch jobs, and stock routes that we do not offer."""

from typing import Annotated, Any

from fastapi import APIRouter, Header, HTTPException, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from monailabel.interfaces.tasks.batch_infer import BatchInferImageType
from monailabel.utils.async_tasks.task import AsyncTask

from proxyseg.lib.errors import NotFoundError
from proxyseg.lib.server import offers
from proxyseg.lib.server.pages import home_page
from proxyseg.lib.server.routes.common import AccountName, App, Params, author

router = APIRouter(include_in_schema=False)


@router.get("/")
def start(app: App, account: AccountName, accept: Annotated[str, Header()] = "") -> Response:
    """A health check must not be handed a case."""
    return RedirectResponse("viewer/open", 303) if "text/html" in accept else home(app, account)


@router.get("/docs")
def home(app: App, account: AccountName) -> HTMLResponse:
    """The stock pages load their scripts from other hosts."""
    app.upkeep.want_listing()
    return HTMLResponse(home_page(app.info(), account))


@router.get("/info/")
def info(app: App) -> dict:
    app.upkeep.want_listing()
    return app.info()


@router.post("/activelearning/{strategy}")
def next_sample(app: App, account: AccountName, strategy: str, params: Params = None) -> dict:
    app.upkeep.want_listing()
    if sample := offers.next_sample(app.datastore(), author(account, params or {}), strategy):
        app.warm(sample["id"])
    return sample


@router.post("/batch/infer/{model}")
def batch_infer(
    app: App,
    model: str,
    images: BatchInferImageType = BatchInferImageType.IMAGES_ALL,
    run_sync: bool = False,
    params: Params = None,
) -> Any:
    app.task(model)
    # Other keys would reach the job's process, where some name folders to import from.
    allowed = {key: value for key, value in (params or {}).items() if key in ("modality", "max_batch_size")}
    started, detail = AsyncTask.run(
        "batch_infer", {"model": model, "images": images}, allowed, force_sync=run_sync
    )
    if started is None:
        raise HTTPException(429, detail)
    return started


@router.post("/infer/wsi/{name}")
@router.post("/infer/wsi_v2/{name}")
def no_such_task(name: str) -> None:
    raise NotFoundError(f"This app has no such task as {name!r:.80}. /info lists what it has.")


@router.put("/model/{name}")
@router.delete("/model/{name}")
@router.post("/reload")
def models_are_fixed() -> None:
    raise HTTPException(
        405, "Models are not replaced over HTTP. Use `proxyseg models`, or `--conf models FOLDER`."
    )
