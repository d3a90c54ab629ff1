import json
from urllib.parse import parse_qsl

from app import db, files


def application(environ, start_response):
    query = dict(parse_qsl(environ.get("QUERY_STRING", "")))
    route = environ["PATH_INFO"]
    if route == "/search":
        body = json.dumps(db.search(query.get("title", ""))).encode()
    elif route == "/notices":
        body = json.dumps(db.listing(query.get("sort", ""))).encode()
    elif route == "/attachment":
        body = files.attachment(query.get("name", ""))
    else:
        start_response("404 Not Found", [])
        return []
    start_response("200 OK", [("Content-Type", "application/octet-stream")])
    return [body]
