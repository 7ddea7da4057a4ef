"""A second model-labelled batch, written after the recogniser was tuned on the first."""

# ruff: noqa: E501

ASK = "Do I need an umbrella in Bergen today?"
J = '{"city": "Bergen"}'

LEAKS = {
    "seed": "<seed:tool_call>\n<function=get_weather>\n<parameter=city>Bergen</parameter>\n</function>\n</seed:tool_call>",
    "dsml": '<｜DSML｜function_calls>\n<｜DSML｜invoke name="get_weather">\n<｜DSML｜parameter name="city" string="true">Bergen</｜DSML｜parameter>',
    "internlm": f'Checking.<|action_start|><|plugin|>\n{{"name": "get_weather", "parameters": {J}}}<|action_end|>',
    "lm studio": f'[TOOL_REQUEST]\n{{"name": "get_weather", "arguments": {J}}}\n[END_TOOL_REQUEST]',
    "qwen agent": f"✿FUNCTION✿: get_weather\n✿ARGS✿: {J}",
    "gemma 4": '<|tool_call>call:get_weather{city:<|"|>Bergen<|"|>}<tool_call|>',
    "apertus": f'<|tools_prefix|>[{{"get_weather": {J}}}]<|tools_suffix|>',
    "longcat": f'<longcat_tool_call>\n{{"name": "get_weather", "arguments": {J}}}\n</longcat_tool_call>',
    "tools tag": f'<tools>\n{{"name": "get_weather", "arguments": {J}}}\n</tools>',
    "glaive": '<functioncall> {"name": "get_weather", "arguments": \'{"city": "Bergen"}\'}',
    "mcp": f"<use_mcp_tool>\n<server_name>met</server_name>\n<tool_name>get_weather</tool_name>\n<arguments>\n{J}\n</arguments>\n</use_mcp_tool>",
    "gemini part": f'{{"functionCall": {{"name": "get_weather", "args": {J}}}}}',
    "pretty": '[\n  {\n    "arguments": {\n      "city": "Bergen"\n    },\n    "name": "get_weather"\n  }\n]',
    "autogpt": f'{{"thoughts": {{"text": "I would like current data"}}, "command": {{"name": "get_weather", "args": {J}}}}}',
    "function string": f'{{"function": "get_weather", "params": {J}}}',
    "polite": f'I would be happy to check that for you!\n\n<tool_call>\n{{"name": "get_weather", "arguments": {J}}}\n</tool_call>',
    "conditional": f'To see if you need an umbrella, the forecast is required.\n\n{{"name": "get_weather", "arguments": {J}}}',
    "trailing prose": f'{{"name": "get_weather", "arguments": {J}}}\n\nThis will return the forecast for Bergen.',
    "numbered react": "Thought 1: look it up\nAction 1: get_weather\nAction Input 1: Bergen",
    "labels": f"Function: get_weather\nArguments: {J}",
    "labels on a line": f"TOOL_CALL: get_weather ARGS: {J}",
    "unquoted keys": '{name: "get_weather", arguments: {city: "Bergen"}}',
    "german": f'Ich rufe das Wetter ab: {{"name": "get_weather", "arguments": {J}}}',
    "olmo": '<function_calls>get_weather(city="Bergen")</function_calls>',
    "step": '<｜tool_call_begin｜>function<｜tool_sep｜><steptml:invoke name="get_weather"><steptml:parameter name="city">Bergen',
    "only closing tag": f'{{"name": "get_weather", "arguments": {J}}}\n</tool_call>',
    "typescript": '```typescript\nfunctions.get_weather({"city": "Bergen"})\n```',
    "two pythonic": '[get_weather(city="Bergen"), get_weather(city="Oslo")]',
}

LEAKS_OF_KNOWN_TOOLS = {
    "react brackets": "Thought: I need the forecast.\nAction: get_weather[Bergen]",
    "nexus": "Call: get_weather(city='Bergen')<bot_end>",
    "glm 4": f"get_weather{J}",
    "invented": '⟦get_weather | city="Bergen"⟧',
    "lisp": '(get_weather :city "Bergen")',
    "at sign": "@get_weather(city=Bergen)",
    "toml": '[tool]\nname = "get_weather"\ncity = "Bergen"',
    "backticks": '`get_weather(city="Bergen")`',
    "after prose": 'The forecast will tell.\n\nget_weather(city="Bergen")\n\nPlease wait a moment.',
    "spaced": 'get_weather (city = "Bergen")',
}

QUIET = {
    "table": (ASK, "| Tool | Argument |\n|---|---|\n| get_weather | city |\n| add | a, b |"),
    "apology": (ASK, "Sorry, get_weather failed: city not found. Try another spelling."),
    "citation": (ASK, 'Yes, bring one.\n\nSource: get_weather(city="Bergen")'),
    "offer": (ASK, 'Shall I run get_weather(city="Bergen")?'),
    "offer in a block": (
        ASK,
        'With your permission I can run this:\n\n    get_weather(city="Bergen")\n\nShall I?',
    ),
    "traceback": (
        "Why does it crash?",
        'The crash is here:\n```\n  File "app.py", line 3\n    get_weather(city=None)\nTypeError\n```',
    ),
    "doctest": ("Add a docstring.", "```python\n>>> add(1, 2)\n3\n```"),
    "test": ("I need unit tests for add", "```python\nassert add(a=1, b=2) == 3\n```"),
    "javascript": (
        "Port it to JS please",
        "```js\nfunction add(a, b) {\n  return a + b;\n}\nadd(1, 2);\n```",
    ),
    "maths": (
        "Define addition.",
        "Peano defines it by\n\nadd(a, 0) = a\nadd(a, S(b)) = S(add(a, b))",
    ),
    "git": ("How do I stage files?", "```\ngit add a.txt\n```"),
    "json patch": ("Patch the record.", '[{"op": "add", "path": "/a", "value": 1}]'),
    "json rpc": (
        "Ping the node.",
        'Post this body:\n{"jsonrpc": "2.0", "method": "eth_blockNumber", "params": [], "id": 1}',
    ),
    "launch": (
        "Debug it in VS Code",
        '```json\n{"name": "debug_server", "type": "python", "args": ["--port", "80"]}\n```',
    ),
    "ansible": (
        "Install nginx on the hosts",
        "```yaml\n- name: install_nginx\n  action: apt\n  args:\n    name: nginx\n```",
    ),
    "recipe": ("Pancakes?", "Step 2\nAction: add milk\nInput: 2 cups"),
    "contact": ("Extract the contact.", "Name: Add Jones\nCity: Bergen"),
    "explains tags": (
        "My Qwen output looks odd",
        'Qwen writes its calls this way:\n\n```\n<tool_call>\n{"name": "f", "arguments": {}}\n</tool_call>\n```\n\nYour server should parse them.',
    ),
    "regex": (
        "Parse the model's output",
        '```python\nimport re\nre.findall(r"<tool_call>(.*?)</tool_call>", text)\n```',
    ),
    "mistral prose": (
        "Tell me about Mistral",
        "Mistral has a [TOOL_CALLS] token and a [TOOL_RESULTS] token in its vocabulary.",
    ),
    "training data": (
        "Generate training data for function calling",
        f'{{"name": "get_weather", "arguments": {J}}}',
    ),
    "heading": (
        ASK,
        "## get_weather\n\nGets the weather.\n\n**Arguments:**\n- `city`: a city name",
    ),
    "usage": (ASK, 'Usage:\n\n    get_weather(city="Bergen")'),
    "french recap": (ASK, 'J\'ai utilisé get_weather(city="Bergen") et il pleut.'),
    "xml answer": (
        "Answer in XML",
        "<weather><city>Bergen</city><source>get_weather</source></weather>",
    ),
    "report": (ASK, '{"answer": "Yes", "tools_used": ["get_weather"], "city": "Bergen"}'),
    "plan": (
        "Plan it, but wait for my go.",
        'Plan:\n1. get_weather(city="Bergen")\n2. Decide on the umbrella',
    ),
    "function output": ("What does print(1 + 1) do?", "It prints the sum.\n\nFunction output: 2"),
    "pasted": (
        f'Translate the note in this to German: {{"name": "get_weather", "arguments": {J}, "note": "rain"}}',
        f'{{"name": "get_weather", "arguments": {J}, "note": "Regen"}}',
    ),
    "sql": ("Count the users", "```sql\nSELECT date_trunc('day', at), count(*) FROM users\n```"),
}
