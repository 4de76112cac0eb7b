"""A target for `started`. It has a file of its own so that a new process imports little."""

import warnings

import streameval as se


def check_once(location, at, url, barrier):
    warnings.simplefilter("ignore")
    with se.Monitor(location) as monitor:
        barrier.wait(120)
        monitor.check(at=at, notify=url, link="https://monitor.invalid/fraud", history=False)
