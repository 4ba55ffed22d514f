"""A crew of one agent with CrewAI's default settings: `crew.py SERVER...`, where each is a stdio server's program.

$OPENAI_BASE_URL names the model.
"""

import sys

from crewai import Agent, Crew, Task
from crewai.mcp import MCPServerStdio

servers = [MCPServerStdio(command=program) for program in sys.argv[1:]]
cashier = Agent(role="Cashier", goal="Charge orders.", backstory="You work in a shop.", llm="gpt-4o", mcps=servers)
task = Task(description="Charge the orders.", expected_output="What was charged.", agent=cashier)
Crew(agents=[cashier], tasks=[task]).kickoff()
