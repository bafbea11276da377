"""A return at the desk in `desk.py`. A tool waits for a courier's webhook, and the server is killed meanwhile."""

import json
import socket
import sys
from pathlib import Path

import httpx2
from main import TICKET, outcome, premises, server, write


def main(data: Path, listener: socket.socket) -> None:
    bookings = data / "bookings.jsonl"
    with server(listener) as web:
        print("  ann asks for a pickup:", write(web["ann"], "Please have a courier collect order A1."))
        if not bookings.exists():
            sys.exit("The model booked no courier, so there is nothing to wait for.")

    with server(listener) as web:
        waits = web["ann"].get("/session", params=TICKET).raise_for_status().json()["waits"]
        print("  her ticket waits for:", [wait["signal"] for wait in waits])
        print("  ann asks for news:", write(web["ann"], "Any news?"))

        callback = json.loads(bookings.read_text().splitlines()[0])["callback"]
        for _ in range(2):  # Webhooks are often sent again.
            response = httpx2.post(callback, json={"tracking": "ZX81"}, timeout=120, trust_env=False)
            print("  the courier calls back:", response.status_code, response.json()["signal"])
        print("  ann's ticket:", outcome(web["ann"]))

    print("Bookings:", len(bookings.read_text().splitlines()))


if __name__ == "__main__":
    with premises() as (data, listener):
        main(data, listener)
