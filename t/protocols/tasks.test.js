// mcp_tasks: a task of the sessionless protocol (SEP-2663) stays with the server that holds it.
import { gzipSync } from 'node:zlib';
import { as } from '../lib/admin.js';
import {
  createTask,
  pollTask,
  scriptedTasks,
  sessionless,
  taskServers,
  workCall,
} from '../lib/generations.js';
import {
  assert,
  assertFailedCall,
  assertOutcome,
  assertRefusal,
  open,
  request,
  shared,
  sleep,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { bothStores, REDIS } from '../lib/stores.js';
import { tasksClient } from '../lib/tasks-client.js';

const MIB = 1024 * 1024;
const upstream = 'mcp_tasks on;';

const workers = shared(taskServers);

const stores = bothStores((options) => ({ upstream, ...options }));
const twoEdges = stores[REDIS];

const outcomeOf = async (answer) => (await (await answer).logged()).mcp_outcome;

test('with mcp_tasks off, two polls in three miss their task', async (lab) => {
  const edge = await lab.edge({ servers: await workers(), upstream: 'mcp_tasks off;' });
  const id = await createTask(edge);
  const answers = await times(3, () => pollTask(edge, id), 1);
  const codes = answers.map(({ message }) => message.error?.code);
  assert.deepEqual(codes, [-32602, -32602, undefined]);
});

test('by default, every poll reaches its task', async (lab) => {
  const edge = await lab.edge({ servers: await workers() });
  const id = await createTask(edge);

  for (const answer of await times(3, () => pollTask(edge, id), 1)) {
    assert.equal(answer.message.error, undefined);
    assert.equal(await outcomeOf(answer), 'task_routed');
  }
});

for (const [name, startEdges] of Object.entries(stores)) {
  test(`updates and cancellations follow a task on ${name}`, async (lab) => {
    const edges = await startEdges(lab, { servers: await workers(), workers: 2 });
    const { tasks, start } = await tasksClient(edges);
    const question = { action: 'accept', content: { name: 'Ann' } };

    for (let i = 0; i < 3; i++) {
      const [answered, cancelled] = await times(2, async () => (await start({ ask: true })).taskId);
      assert.equal((await tasks.get(answered)).status, 'input_required');
      await tasks.update(answered, { question });
      const { result } = await tasks.get(answered);
      assert.deepEqual(JSON.parse(result.content[0].text).answers, { question });
      await tasks.cancel(cancelled);
      assert.equal((await tasks.get(cancelled)).status, 'cancelled');
    }
  });

  test(`another owner's task is refused on ${name}`, async (lab) => {
    const servers = await workers();
    const edges = await startEdges(lab, { servers, location: 'mcp_owner $http_x_user;' });
    const taskId = await createTask(edges[0], { ask: true }, as('ann'));

    for (const method of ['tasks/get', 'tasks/update', 'tasks/cancel']) {
      for (const other of [as('bob'), {}]) {
        const sent = sessionless(method, { taskId }, other);
        const answer = await request(edges.at(-1), sent);
        await assertFailedCall(answer, sent.body.id, 'task_foreign');
        assert.equal(answer.message.error.code, -32602);
      }
    }
    assert.equal(servers.flatMap(({ ledger }) => ledger.requests()).length, 1);
    const { message } = await pollTask(edges.at(-1), taskId, as('ann'));
    assert.equal(message.result.status, 'input_required');
  });
}

test('an id that Mcp-Name carries in base64 is decoded, and passed on as it came', async (lab) => {
  const servers = await workers();
  const { tasks, start } = await tasksClient(await twoEdges(lab, { servers }));
  const ids = ['tâche 世界 😀', ' padded ', 'two\nlines "quoted" \\', '=?base64?bG9va2FsaWtl?='];
  for (const id of ids) {
    await start({ id });
    await times(3, async () => assert.equal((await tasks.get(id)).taskId, id), 1);
  }
  const polls = servers.flatMap(({ ledger }) => ledger.requests({ rpc: 'tasks/get' }));
  assert.deepEqual(
    new Set(polls.map(({ headers }) => headers['mcp-name'])),
    new Set(ids.map((id) => `=?base64?${Buffer.from(id).toString('base64')}?=`)),
  );
});

test('an unknown task goes to any server', async (lab) => {
  const servers = await workers();
  const [edge] = await twoEdges(lab, { servers });
  for (const answer of await times(3, () => pollTask(edge, 'unknown'))) {
    assert.deepEqual(answer.message.error, { code: -32602, message: 'Task not found' });
    await assertOutcome(answer, 'passed');
  }
  for (const { ledger } of servers) assert.equal(ledger.requests().length, 1);
});

test('the headers and the body must name the same task', async (lab) => {
  const server = await scriptedTasks(lab);
  const edge = await lab.edge({ servers: [server], upstream, location: 'mcp_owner $http_x_user;' });
  await createTask(edge, { id: 'anns' }, as('ann'));

  for (const [taskId, name] of [
    ['anns', 'other'],
    ['other', 'anns'],
    ['anns', '=?base64?!?='],
  ]) {
    const answer = await pollTask(edge, taskId, { headers: { 'mcp-name': name } });
    await assertRefusal(answer, 400, 'header_mismatch');
    assert.equal(answer.message.error.code, -32020);
  }

  const sent = sessionless('tasks/cancel', { taskId: 'anns' });
  const twoMethods = JSON.stringify(sent.body).replace('{', '{"method":"ping",');
  await assertRefusal(await request(edge, { ...sent, body: twoMethods }), 400, 'unclassifiable');

  const unmirrored = { headers: { 'mcp-name': undefined, 'mcp-method': undefined } };
  assert.equal((await pollTask(edge, 'anns', unmirrored)).reason, 'task_foreign');
  assert.equal(server.requests.length, 1);
});

test('a task is learned however its answer is written', async (lab) => {
  const server = await scriptedTasks(lab);
  const normal = server.handler;
  const edges = await twoEdges(lab, { servers: [server] });
  const json = { 'Content-Type': 'Application/JSON; charset=utf-8' };
  const forms = {
    spaced: (exchange, text) => exchange.reply(200, `\r\n${text}\r\n`, json),
    escaped: (exchange, text) => exchange.reply(200, text.replace('esc', '\\u0065sc'), json),
    compressed(exchange, text) {
      if (!exchange.headers['accept-encoding']?.includes('gzip'))
        return forms.spaced(exchange, text);
      exchange.reply(200, gzipSync(text), { ...json, 'Content-Encoding': 'gzip' });
    },
    async 'streamed and left open'(exchange, text) {
      exchange.stream();
      exchange.event({ jsonrpc: '2.0', method: 'notifications/progress' });
      for (const line of text.split('\n')) await sleep(1, exchange.res.write(`data:${line}\r\n`));
      exchange.res.write('\r\n');
    },
  };

  for (const [taskId, write] of Object.entries(forms)) {
    const sent = workCall({}, { headers: { 'accept-encoding': 'gzip' } });
    const message = { result: { taskId, resultType: 'task' }, id: sent.body.id, jsonrpc: '2.0' };
    server.handler = (exchange) => write(exchange, JSON.stringify(message, null, 2));
    const answer = await open(edges[0], sent);
    assert.deepEqual(await waitFor(() => answer.message), message);
    server.handler = normal;
    assert.equal(await outcomeOf(pollTask(edges[1], taskId)), 'task_routed', taskId);
  }
});

test('a result that only mentions a task is not one', async (lab) => {
  const edge = await lab.edge({ servers: [await scriptedTasks(lab)], upstream });
  const nested = { resultType: 'task', taskId: 'nested' };
  await createTask(edge, { id: 'plain', resultType: 'complete', structuredContent: nested });
  for (const id of ['plain', 'nested']) await assertOutcome(await pollTask(edge, id), 'passed');
});

test('a result of up to 4 MiB is examined, and a larger one passes unchanged', async (lab) => {
  const server = await scriptedTasks(lab);
  const normal = server.handler;
  const edge = await lab.edge({ servers: [server], upstream });

  for (const type of ['application/json', 'text/event-stream']) {
    for (const size of [4 * MIB, 4 * MIB + 1, 12 * MIB]) {
      const taskId = `${type}-${size}`;
      const result = { resultType: 'task', taskId, pad: '' };
      const text = JSON.stringify({ jsonrpc: '2.0', id: 1, result });
      const bare = type.endsWith('json') ? text : `data: ${text}\n\n`;
      const body = bare.replace('""', `"${'x'.repeat(size - bare.length)}"`);

      server.handler = (exchange) => exchange.reply(200, body, { 'Content-Type': type });
      const answer = await request(edge, workCall({}));
      assert.ok(answer.state === 'ended' && answer.text === body, `${taskId} was changed`);
      server.handler = normal;
      const outcome = await outcomeOf(pollTask(edge, taskId));
      assert.equal(outcome, size > 4 * MIB ? 'passed' : 'task_routed', taskId);
    }
  }
});

test('a task survives a reload, and its poll fails cleanly when its server is gone', async (lab) => {
  const [doomed, other] = await times(2, () => scriptedTasks(lab));
  const edge = await lab.edge({ servers: [doomed], upstream, keepalive: 0 });
  const sent = sessionless('tasks/get', { taskId: await createTask(edge, { id: 'task' }) });
  await edge.reload({ servers: [other, doomed] });
  await times(2, async () => assertOutcome(await request(edge, sent), 'task_routed'));

  await edge.reload({ servers: [other, `${doomed.address} down`] });
  await assertFailedCall(await request(edge, sent), sent.body.id, 'server_unreachable');
  await edge.reload({ servers: [other, doomed] });
  await doomed.kill();
  await assertFailedCall(await request(edge, sent), sent.body.id, 'server_unreachable');
  await edge.reload({ servers: [other] });
  await assertFailedCall(await request(edge, sent), sent.body.id, 'server_unreachable');
  assert.deepEqual(other.requests, []);
});
