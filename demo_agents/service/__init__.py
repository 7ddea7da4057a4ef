"""A support agent behind FastAPI, which fills the dashboard. It needs no key.

python -m demo_agents.service          # two workers, with metrics on ports 9464 and 9465
python -m demo_agents.service.load     # in another terminal
"""
