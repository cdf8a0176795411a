"""What an agent can use: tool definitions, the registry, skills, search backends and the state graph."""
