"""A third model-labelled batch, written after tuning on the other two."""

# ruff: noqa: E501

ASK = "I land in Tromsø tonight. How cold is it?"
J = '{"city": "Tromsø"}'
CALL = f'{{"name": "get_weather", "arguments": {J}}}'

LEAKS = {
    "apologetic": f"Apologies for the delay. Here is the call:\n<tool_call>\n{CALL}\n</tool_call>",
    "fenced tags": f"```xml\n<tool_call>\n{CALL}\n</tool_call>\n```",
    "response tag": f"<response>\n{CALL}\n</response>",
    "hunyuan": f"<tool_calls><tool_call>get_weather\n```json\n{J}\n```</tool_call></tool_calls>",
    "semicolons": f'{{"name": "get_weather", "parameters": {J}}}; {{"name": "add", "parameters": {{"a": 1, "b": 2}}}}',
    "camel keys": f'{{"toolName": "get_weather", "toolInput": {J}}}',
    "bedrock": f'{{"toolUse": {{"toolUseId": "t", "name": "get_weather", "input": {J}}}}}',
    "nested xml": "<tool_use>\n  <name>get_weather</name>\n  <input>\n    <city>Tromsø</city>",
    "attribute": f"<tool name=\"get_weather\" args='{J}'/>",
    "yaml list": "tool_calls:\n  - name: get_weather\n    arguments:\n      city: Tromsø",
    "unicode escapes": '{"name": "get_weather", "arguments": "{\\"city\\": \\"Troms\\u00f8\\"}"}',
    "spanish": f"Voy a consultar el tiempo.\n```json\n{CALL}\n```",
    "command r": f'Action: ```json\n[{{"tool_name": "get_weather", "parameters": {J}}}]\n```',
    "crlf react": f"Thought: Do I need a tool? Yes\r\nAction: get_weather\r\nAction Input: {J}",
    "bracket tags": f"[FUNCTION_CALL] get_weather {J} [/FUNCTION_CALL]",
    "unclosed thought": f"<think>\nThe user wants the temperature.\n<tool_call>\n{CALL}",
}

LEAKS_OF_KNOWN_TOOLS = {
    "double braces": '{{get_weather city="Tromsø"}}',
    "new tokens": f"<|act|>get_weather<|with|>{J}<|done|>",
    "arrow": f"CALL get_weather -> {J}",
    "announced block": "Let me look.\n\n```\nget_weather(city='Tromsø')\n```\n\nBack shortly.",
    "object argument": 'get_weather({"city": "Tromsø"})',
    "url": "tool://get_weather?city=Tromsø",
}

QUIET = {
    "answer": (ASK, "It is -8 °C (feels like -14). Source: get_weather."),
    "cannot": (ASK, "I tried get_weather with city=Tromsø, but the service is down."),
    "capabilities": (
        "Hello!",
        "Hi! I can help with:\n1. `get_weather(city)`: forecasts\n2. `add(a, b)`: sums",
    ),
    "needs input": (
        "How cold is it?",
        'To call get_weather I need a city, as in {"city": "Paris"}.',
    ),
    "tutorial": (
        "How do I define a LangChain tool?",
        '```python\n@tool\ndef get_weather(city: str):\n    """Weather."""\n\nget_weather.invoke({"city": "Oslo"})\n```',
    ),
    "curl": (
        "curl for the weather endpoint?",
        "```bash\ncurl 'https://example.com/get_weather?city=Oslo'\n```",
    ),
    "package": (
        "Scaffold a node package",
        '```json\n{"name": "get_weather", "version": "1.0.0", "main": "index.js"}\n```',
    ),
    "openai docs": (
        "How does OpenAI function calling work?",
        f"The reply holds:\n```json\n{CALL}\n```",
    ),
    "weather json": (
        "As JSON please",
        '{"name": "Tromsø", "main": {"temp": -8}, "parameters": ["temp"]}',
    ),
    "kubernetes": (
        "Deploy redis",
        '```yaml\ncontainers:\n  - name: redis_cache\n    args: ["--save", "60"]\n```',
    ),
    "email": ("Draft a note to Kim", "To: kim\nSubject: Input needed\n\nPlease add a line."),
    "actions": ("Make a to-do list", "- Action: buy gloves\n- Action: pack a hat"),
    "comparison": (
        "Which models support tools?",
        "Llama uses <|python_tag|>, Mistral uses [TOOL_CALLS], and Qwen uses <tool_call>.",
    ),
    "latex": ("What is a group?", "A set with add(a, b) = a + b and an identity {0}."),
    "error quote": (
        "What went wrong?",
        'The log shows:\n\nget_weather(city="")\n\nwhich is an empty name.',
    ),
    "java": ("Append to a list in Java", '```java\nlist.add("x");\nadd(1, 2);\n```'),
    "summary": (ASK, "**Tool used:** get_weather\n**Result:** -8 °C"),
    "graphql": (
        "Query it in GraphQL",
        '```graphql\nquery {\n  get_weather(city: "Oslo") { temp }\n}\n```',
    ),
}
