// mcp_tasks under the load of the official client.
import { taskServers } from '../lib/generations.js';
import { assert, test, times, waitFor } from '../lib/harness.js';
import { tasksClient } from '../lib/tasks-client.js';

test('100 tasks are polled through alternating edges', async (lab) => {
  const servers = await taskServers(lab);
  const { patient: redis } = await lab.redis();
  const edges = await lab.edges(2, { servers, redis, upstream: 'mcp_tasks on;', workers: 2 });

  // One client a lane, so that each first poll goes to the edge that did not see the task begin.
  await times(10, async (lane) => {
    const { tasks, start, fetch } = await tasksClient(edges);
    for (let i = 0; i < 10; i++) {
      const tag = `${lane}-${i}`;
      const { taskId } = await start({ tag });
      await tasks.get(taskId);
      const { status, result } = await tasks.get(taskId);
      assert.deepEqual([status, JSON.parse(result.content[0].text).tag], ['completed', tag]);
    }
    assert.deepEqual(fetch.failures, []);
  });

  assert.equal(servers.flatMap(({ ledger }) => ledger.calls()).length, 100);
  for (const { ledger } of servers) {
    const own = ledger.calls().flatMap(({ task }) => [task, task]);
    const polled = ledger.requests({ rpc: 'tasks/get' }).map(({ headers }) => headers['mcp-name']);
    assert.ok(own.length > 0);
    assert.deepEqual(polled.sort(), own.sort());
  }
  await waitFor(() =>
    edges.every((edge) => edge.accessLog({ mcp_outcome: 'task_routed' }).length === 100),
  );
});
