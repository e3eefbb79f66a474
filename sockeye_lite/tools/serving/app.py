"""The ASGI application: LibreTranslate's routes, the page and the metrics."""

import asyncio
import base64
import hashlib
import html
import itertools
import re
import string
import time
from collections.abc import Awaitable, Callable, Sequence
from importlib import resources
from typing import Any

import prometheus_client as prometheus
import yaml
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from sockeye_lite import __version__
from sockeye_lite.data_io.files.document import Provenance
from sockeye_lite.inference import Translator
from sockeye_lite.tools.serving.batching import Batcher, NBestLists, Task, as_refusal
from sockeye_lite.tools.serving.models import AUTO, ServedModel, choose_model, list_languages
from sockeye_lite.tools.serving.options import ABANDONED, MAX_LINE_CHARACTERS, Refusal, ServerOptions
from sockeye_lite.tools.serving.query import HtmlText, PlainText, Query, parse_suggestion, read_parameters, require_key
from sockeye_lite.tools.serving.suggestions import Suggestions

_OVERLOADED = 529  # Weblate gets this for a full queue: after a 429 or 503, it would stay away for half an hour
_SECONDS_BETWEEN_CHECKS = 0.1  # of whether a waiting client is still there


def create_app(
    models: Sequence[ServedModel],
    options: ServerOptions,
    keys: Sequence[str],
    cores: int,
    suggestions: Suggestions | None = None,
) -> Starlette:
    service = _Service(models, options, keys, cores, suggestions)
    description = yaml.safe_load(_resource("openapi.yaml"))
    description["info"]["version"] = __version__
    routes = [
        Route("/translate", service.translate, methods=["GET", "POST"]),  # OmegaT's plugin sends GET
        Route("/suggest", service.suggest, methods=["POST"]),
        Route("/languages", _always(JSONResponse(list_languages(models)))),
        Route("/health", _always(JSONResponse({"status": "ok"}))),
        Route("/metrics", service.metrics),
        Route("/openapi.json", _always(JSONResponse(description))),
        Route("/", _always(_page(models, needs_key=bool(keys), takes_suggestions=bool(suggestions)))),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _routing_error})


class _Service:
    def __init__(
        self,
        models: Sequence[ServedModel],
        options: ServerOptions,
        keys: Sequence[str],
        cores: int,
        suggestions: Suggestions | None,
    ) -> None:
        self._models, self._options, self._keys, self._suggestions = models, options, keys, suggestions
        self._registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=self._registry)
        ours: dict[str, Any] = {"namespace": "sockeye_lite", "registry": self._registry}
        self._requests = prometheus.Counter("requests", "Requests to /translate.", ["status"], **ours)
        self._seconds = prometheus.Histogram("request_duration_seconds", "Time to translate a request.", **ours)
        sizes = prometheus.Histogram("batch_lines", "Lines in a batch.", buckets=[2**n for n in range(9)], **ours)
        self._batcher = Batcher(cores * models[0].translator.options.batch_size, options.max_queue, sizes.observe)
        waiting = prometheus.Gauge("queued_requests", "Requests that await their translation.", **ours)
        waiting.set_function(lambda: self._batcher.unanswered)

    async def metrics(self, _: Request) -> Response:
        return Response(prometheus.generate_latest(self._registry), media_type=prometheus.CONTENT_TYPE_LATEST)

    async def translate(self, request: Request) -> Response:
        started = time.perf_counter()
        try:
            response: Response = JSONResponse(await self._answer(request))
            self._seconds.observe(time.perf_counter() - started)
        except ClientDisconnect:
            response = Response(status_code=ABANDONED)
        except Exception as error:
            response = _Refused(as_refusal(error))
            if response.status_code == 429 and request.headers.get("user-agent", "").startswith("Weblate/"):
                response.status_code = _OVERLOADED
        self._requests.labels(response.status_code).inc()
        return response

    async def suggest(self, request: Request) -> Response:
        try:
            values = await read_parameters(request, self._options.max_request_size)
            if not self._suggestions:
                raise Refusal(403, "Suggestions are disabled on this server.")
            require_key(values, self._keys)
            query, correction = parse_suggestion(values)
            model = choose_model(self._models, query.source, query.target)
            await asyncio.to_thread(self._suggestions.add, model, query.texts[0], correction)
            return JSONResponse({"success": True})
        except ClientDisconnect:
            return Response(status_code=ABANDONED)
        except Exception as error:
            return _Refused(as_refusal(error))

    async def _answer(self, request: Request) -> dict[str, Any]:
        values = await read_parameters(request, self._options.max_request_size)
        require_key(values, self._keys)
        query = Query.parse(values)
        try:
            model = choose_model(self._models, query.source, query.target)
        except Refusal as refusal:
            if not query.is_weblates_test:
                raise
            return {"translatedText": [""] if query.is_list else "", "warning": str(refusal)}
        is_html = query.format == "html"
        task = Task(model.translator, alternatives=query.alternatives > 0)
        with self._batcher.place():
            texts = await _work(is_html, _split, query, model.translator)
            lines = [line for text in texts for line in text.lines]
            results = await _unless_abandoned(request, self._batcher.submit(task, lines)) if lines else []
            remaining = iter(results)
            lists = [list(itertools.islice(remaining, len(text.lines))) for text in texts]
            versions = await _work(is_html, _join, texts, lists, 1 + query.alternatives)
        answer: dict[str, list[Any]] = {"translatedText": [each[0] for each in versions]}
        wholes = (
            Provenance.of_all([Provenance(best.origin, best.match, best.confidence) for best, *_ in each])
            for each in lists
        )
        answer["origin"], answer["match"], answer["confidence"], _ = map(list, zip(*wholes, strict=True))
        if query.alternatives:
            answer["alternatives"] = [each[1:] for each in versions]
        if any(unreadable := list(map(_unreadable, lists))):
            answer["unreadable"] = unreadable
        if query.source == AUTO:
            language = {"confidence": 100.0 if model.source else 0.0, "language": model.source or "und"}
            answer["detectedLanguage"] = [language] * len(texts)
        return answer if query.is_list else {name: value for name, (value,) in answer.items()}


def _split(query: Query, translator: Translator) -> list[PlainText | HtmlText]:
    texts = [
        HtmlText(text) if query.format == "html" else PlainText(text, translator.remembers_whole(text))
        for text in query.texts
    ]
    if any(len(line) > MAX_LINE_CHARACTERS for text in texts for line in text.lines):
        raise Refusal(413, f"A line or paragraph has more than {MAX_LINE_CHARACTERS} characters. Split it.")
    return texts


def _join(texts: Sequence[PlainText | HtmlText], results: Sequence[NBestLists], count: int) -> list[list[str]]:
    """Returns up to `count` distinct translations of each text. The nth has each line's nth, or its last."""
    versions = []
    for text, lists in zip(texts, results, strict=True):
        ranks = range(min(count, max(map(len, lists), default=1)))
        rendered = (text.render([each[min(rank, len(each) - 1)].text for each in lists]) for rank in ranks)
        versions.append(list(dict.fromkeys(rendered)))
    return versions


def _unreadable(lists: NBestLists) -> list[str]:
    """Returns the words of a text that got no answer."""
    return list(dict.fromkeys(word for best, *_ in lists for word in best.unreadable))


async def _work(is_slow: bool, function: Callable[..., Any], *arguments: Any) -> Any:
    """Calls a function, in a thread if it could hold up the other requests."""
    return await asyncio.to_thread(function, *arguments) if is_slow else function(*arguments)


async def _unless_abandoned(request: Request, result: "asyncio.Future[NBestLists]") -> NBestLists:
    """Awaits a result, and cancels it if the client leaves. Polling costs a quick request less than a task would."""
    try:
        while not (await asyncio.wait([result], timeout=_SECONDS_BETWEEN_CHECKS))[0]:
            if await request.is_disconnected():
                raise ClientDisconnect
        return result.result()
    finally:
        result.cancel()


class _Refused(JSONResponse):
    """The answer for a refusal. It goes out at once, but the connection stays open until the request has ended.

    Otherwise, a client that is still sending would see a broken connection in place of the answer.
    """

    def __init__(self, refusal: Refusal) -> None:
        self._unread = refusal.unread
        headers = {"Connection": "close"} if refusal.unread else {"Retry-After": "1"} if refusal.status == 429 else {}
        super().__init__({"error": str(refusal)}, refusal.status, headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        while self._unread:
            self._unread = (await receive()).get("more_body", False)
        await send({"type": "http.response.body"})


async def _routing_error(_: Request, error: Any) -> Response:
    return JSONResponse({"error": f"{error.detail}. See /openapi.json."}, error.status_code, error.headers)


def _always(response: Response) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(_: Request) -> Response:
        return response

    return endpoint


def _page(models: Sequence[ServedModel], needs_key: bool, takes_suggestions: bool) -> Response:
    """Returns the page. Its policy lets a browser run its one script and style, and talk to this server only."""
    choices = (
        f'<option data-source="{html.escape(each.source or AUTO)}" data-target="{html.escape(each.target or "und")}" '
        f'data-takes="{"words" if each.translator.translates_words else "sentences"}">'
        f"{html.escape(each.title)}</option>"
        for each in models
    )
    page = string.Template(_resource("page.html")).substitute(
        models="".join(choices),
        models_hidden="" if models[0].target else "hidden",
        key_hidden="" if needs_key else "hidden",
        correction_hidden="" if takes_suggestions else "hidden",
    )
    policy = ["default-src 'none'", "connect-src 'self'", "img-src data:", "frame-ancestors 'none'"]
    for tag, content in re.findall(r"<(script|style)>(.*?)</\1>", page, re.DOTALL):
        policy.append(f"{tag}-src 'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'")
    return HTMLResponse(page, headers={"Content-Security-Policy": "; ".join(policy)})


def _resource(name: str) -> str:
    return resources.files("sockeye_lite.tools.serving").joinpath(name).read_text(encoding="utf-8")
