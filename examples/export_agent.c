/* Plays the agent that export_agent.py writes. */
#include <stdio.h>

#include "agent.h"

int main(void) {
    agent_instance *agent;
    agent_error error;
    agent_status status = agent_new("agent.safetensors", &agent, &error);
    if (status == AGENT_OK) agent_seed(agent, 42);
    for (int turn = 0; status == AGENT_OK && turn < 60; turn++) {
        const float observation[] = {(float)turn / 8, -1};
        agent_arguments arguments = {.observation = {observation, {2}}};
        agent_results results;
        status = agent_call(agent, &arguments, &results, &error);
        if (status == AGENT_OK) putchar("NESW"[*results.action.data]);
    }
    if (status != AGENT_OK) fprintf(stderr, "%s\n", error.message);
    agent_free(agent);
    return status != AGENT_OK;
}
