// One response passes several message filters, and each of them does its work.
import { gzipSync } from 'node:zlib';
import { adminEdges } from '../lib/admin.js';
import { sessionless } from '../lib/generations.js';
import {
  assert,
  assertFailedCall,
  assertOutcome,
  initialize,
  request,
  rpc,
  test,
  toolCall,
} from '../lib/harness.js';
import { scrape } from '../lib/prometheus.js';

const [alice, bob] = [{ token: 'alice' }, { token: 'bob' }];
const task = { taskId: 'job' };

/** Its tool "work" gives `result`. In a stream, progress comes first. */
const working = (lab, events, result) =>
  lab.scripted((x) => {
    if (x.message?.params?.name !== 'work') return x.normal();
    if (!events) return x.result(result);
    const params = { progressToken: x.message.params._meta.progressToken, progress: 1 };
    x.stream();
    x.event({ jsonrpc: '2.0', method: 'notifications/progress', params });
    x.event({ jsonrpc: '2.0', id: x.message.id, result });
    x.res.end();
  });

async function filtering(lab, server, options) {
  const [edge] = await adminEdges(lab, 1, {
    servers: [server],
    upstream: 'mcp_call_metrics on; mcp_tasks on;',
    location: 'mcp_owner $http_authorization;',
    ...options,
  });
  return edge;
}

async function assertCounted(answer, edge, result) {
  await answer.logged();
  const { value } = await scrape(edge);
  assert.equal(value('call_duration_seconds_count', { name: 'work', result }), 1);
}

for (const events of [false, true]) {
  // The larger one is over what the module holds of any other result.
  for (const padding of ['', 'x'.repeat(600_000)]) {
    const form = `${events ? 'SSE' : 'JSON'}, ${padding ? 'large' : 'small'}`;

    test(`a shared call gets its id back, is counted and has its task (${form})`, async (lab) => {
      const server = await working(lab, events, { task, padding });
      const edge = await filtering(lab, server, { affinity: 'shared' });
      const [own, other] = [await initialize(edge, alice), await initialize(edge, bob)];
      const call = rpc('tools/call', { name: 'work', _meta: { progressToken: 'mine' } });

      const answer = await own.post(call);
      assert.notEqual(server.requests.at(-1).message.id, call.id);
      assert.deepEqual(answer.message, { jsonrpc: '2.0', id: call.id, result: { task, padding } });
      if (events) assert.match(answer.text, /"progressToken":"mine"/);

      await assertCounted(answer, edge, 'task');
      await assertOutcome(await other.post(rpc('tasks/get', task)), 'task_foreign');
      await assertOutcome(await own.post(rpc('tasks/get', task)), 'routed');
    });

    test(`a call has its state wrapped, is counted and has its task (${form})`, async (lab) => {
      const result = { resultType: 'input_required', requestState: 'one', task, padding };
      const server = await working(lab, events, result);
      const edge = await filtering(lab, server);
      const send = (method, params, who) => request(edge, sessionless(method, params, who));

      const answer = await send('tools/call', { name: 'work' }, alice);
      const { requestState } = answer.message.result;
      assert.match(requestState, /^ngx-mcp\./);
      assert.deepEqual(answer.message.result, { ...result, requestState });

      await assertCounted(answer, edge, 'input_required');
      await assertOutcome(await send('tasks/get', task, bob), 'task_foreign');
      await assertOutcome(await send('tasks/get', task, alice), 'task_routed');

      const retry = await send('tools/call', { name: 'whoami', requestState }, alice);
      await assertOutcome(retry, 'state_routed');
      assert.equal(server.requests.at(-1).message.params.requestState, 'one');
    });
  }
}

test('a result that a filter must see and cannot read does not pass', async (lab) => {
  const server = await lab.scripted((x) => {
    if (x.rpc !== 'tools/call') return x.normal();
    const body = gzipSync(JSON.stringify({ jsonrpc: '2.0', id: x.message.id, result: {} }));
    x.reply(200, body, { 'Content-Type': 'application/json', 'Content-Encoding': 'gzip' });
  });
  const session = await initialize(await lab.edge({ servers: [server], affinity: 'shared' }));
  const call = toolCall('work');
  await assertFailedCall(await session.post(call), call.id, 'server_failed');
});
