"""Every refusal as the one error shape, with its status."""

import logging
from typing import Any, get_args
from urllib.parse import quote

import msgspec
from litestar import Request, Response
from litestar.exceptions import HTTPException, ValidationException

from skillyard.api.requests import ApiRequest
from skillyard.api.routes.oidc import METADATA_PATH
from skillyard.core import errors
from skillyard.engine import safe_error

STATUS: dict[type[errors.SkillyardError], int] = {
    errors.Unauthorized: 401,
    errors.Forbidden: 403,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.InvalidRequest: 422,
    errors.DefinitionError: 422,
    errors.Overloaded: 429,
    errors.Unavailable: 503,
}

logger = logging.getLogger("skillyard.api")


def error_reply(raised: Exception) -> tuple[int, bytes, dict[str, str]]:
    status = next((STATUS[kind] for kind in type(raised).__mro__ if kind in STATUS), 500)
    headers = {"Retry-After": "1"} if status in {429, 503} else {}
    if isinstance(raised, errors.SkillyardError):
        error = safe_error(raised)
        if status == 401:
            headers = {"WWW-Authenticate": "Bearer"}
        elif error.code == "rate_limited":
            headers = {"Retry-After": str(error.details["retry_after"])}
    elif isinstance(raised, HTTPException) and raised.status_code < 500:
        status, headers = raised.status_code, raised.headers or {}
        code = {404: "not_found", 405: "method_not_allowed"}.get(status, "invalid_request")
        error = errors.Error(code, f"{raised.detail}. The routes are listed at /docs.")
    else:
        logger.error("A request failed", exc_info=raised)
        error = errors.Error(
            "internal_error", f"The request failed with {type(raised).__name__}. See the service's log."
        )
    return status, msgspec.json.encode(error), headers


def handle_error(request: Request[Any, Any, Any], raised: Exception) -> Response[bytes]:
    if isinstance(raised, ValidationException):
        raised = _invalid_parameter(request, raised)
    status, body, headers = error_reply(raised)
    if status == 401 and (asked := ApiRequest(request.scope)).runtime.settings.oidc:
        # An MCP client begins to sign its user in from this.
        headers["WWW-Authenticate"] = f'Bearer resource_metadata="{quote(asked.service_url, ":/%[]")}{METADATA_PATH}"'
    return Response(body, status_code=status, headers=headers, media_type="application/json")


def _invalid_parameter(request: Request[Any, Any, Any], raised: ValidationException) -> errors.InvalidRequest:
    if not isinstance(raised.extra, list):
        return errors.InvalidRequest(f"{raised.detail}.")
    fault = raised.extra[0]
    message = f"A query parameter is invalid: {fault['message']} - at `{fault['key']}`."
    if fault["message"].startswith("Invalid enum value"):
        declared = request.route_handler.parsed_fn_signature.parameters[fault["key"]]
        literal = declared.inner_types[0] if declared.is_optional else declared
        message += f" It is one of {', '.join(sorted(get_args(literal.annotation)))}."
    return errors.InvalidRequest(message)
