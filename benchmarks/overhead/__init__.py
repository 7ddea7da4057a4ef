"""The CPU that Loopsight and its peers add to an agent, measured side by side."""
