"""Runnable agents. Each needs no key, and takes --model and --base-url for a real one."""
