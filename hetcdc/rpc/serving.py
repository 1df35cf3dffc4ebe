"""The serving side."""

import asyncio
import logging
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

import grpc
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from hetcdc.addresses import is_unix, split_address
from hetcdc.credentials import Credentials
from hetcdc.errors import BadState, HetcdcError, explain
from hetcdc.rpc import HANDLER_ERROR, KEEPALIVE_S, OPTIONS

log = logging.getLogger(__name__)
# It logs a traceback whenever a caller hangs up in mid-write. Our handlers log their own errors.
logging.getLogger("grpc._cython.cygrpc").setLevel(logging.CRITICAL)

_MAX_DETAILS_CHARACTERS = 2000
"""A status travels as metadata, of which clients accept 8 KiB."""
_OPTIONS = [
    *OPTIONS,
    ("grpc.so_reuseport", 0),  # a port that is in use must be an error
    ("grpc.http2.min_ping_interval_without_data_ms", KEEPALIVE_S * 500),
    ("grpc.http2.max_ping_strikes", 0),
]


class Stream[Request, Response]:
    """A streaming call, as its handler sees it. The handler is cancelled if the caller goes away."""

    def __init__(self, context: grpc.aio.ServicerContext[Request, Response]) -> None:
        self._context = context
        self._writing = asyncio.Lock()
        self.peer = context.peer()

    async def __aiter__(self) -> AsyncIterator[Request]:
        while (request := await self._context.read()) is not grpc.aio.EOF:
            yield request

    async def send(self, response: Response) -> None:
        async with self._writing:
            await self._context.write(response)


def report(error: BaseException) -> HetcdcError:
    """Explain an error, and log the traceback if it is a bug."""
    explained = explain(error)
    if type(explained) is HetcdcError:
        log.error("%s", explained, exc_info=error)
    return explained


def _handler(method: MethodDescriptor, servicer: object) -> grpc.RpcMethodHandler[Any, Any]:
    """The servicer's method has the call's name in snake case. It takes the request, if there is just one, and
    the stream, if there is one. With `takes_bytes` set, the servicer parses and serialises for itself."""
    behaviour: Callable[..., Awaitable[Any]] = getattr(servicer, re.sub(r"(?<!^)(?=[A-Z])", "_", method.name).lower())

    async def call(request: object, context: grpc.aio.ServicerContext[Any, Any]) -> Any:
        try:
            if method.client_streaming:
                return await behaviour(Stream(context))
            return await (behaviour(request, Stream(context)) if method.server_streaming else behaviour(request))
        except Exception as error:
            if context.done() or isinstance(error, grpc.aio.InternalError):
                return None  # the caller has gone
            explained = report(error)
            details = str(explained)
            if len(details) > _MAX_DETAILS_CHARACTERS:
                details = f"{details[: _MAX_DETAILS_CHARACTERS // 2]} ... {details[-_MAX_DETAILS_CHARACTERS // 2 :]}"
            await context.abort(grpc.StatusCode[explained.code], details, ((HANDLER_ERROR, explained.code),))

    kind = "_".join("stream" if streams else "unary" for streams in (method.client_streaming, method.server_streaming))
    make: Callable[..., grpc.RpcMethodHandler[Any, Any]] = getattr(grpc, f"{kind}_rpc_method_handler")
    if getattr(servicer, "takes_bytes", False):
        return make(call)
    return make(
        call, GetMessageClass(method.input_type).FromString, GetMessageClass(method.output_type).SerializeToString
    )


@asynccontextmanager
async def serving(
    address: str, credentials: Credentials | None, servicers: Mapping[ServiceDescriptor, object]
) -> AsyncIterator[str]:
    """Serve, with health and reflection. It gives the address, with the real port in place of port 0."""
    server = grpc.aio.server(options=_OPTIONS)
    statuses = health.aio.HealthServicer()
    for service, servicer in servicers.items():
        handlers = {method.name: _handler(method, servicer) for method in service.methods}
        server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service.full_name, handlers)])
        await statuses.set(service.full_name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(statuses, server)
    names = [service.full_name for service in servicers]
    reflection.enable_server_reflection([*names, health.SERVICE_NAME, reflection.SERVICE_NAME], server)

    host = None if is_unix(address) else split_address(address)[0] or "[::]"
    bind = address if host is None else f"{host}:{split_address(address)[1]}"
    try:
        if credentials:
            pair = credentials.key, credentials.certificate
            port = server.add_secure_port(bind, grpc.ssl_server_credentials([pair], credentials.authority, True))
        else:
            port = server.add_insecure_port(bind)
    except RuntimeError:
        raise BadState(f"cannot listen on {address}: it is in use, or is not an address of this machine") from None
    await server.start()
    try:
        yield address if host is None else f"{host}:{port}"
    finally:
        await server.stop(grace=None)
