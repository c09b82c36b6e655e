// mcp_tasks: a task of the sessionless protocol (SEP-2663) stays with the server that holds it.
import http from 'node:http';
import net from 'node:net';
import consumers from 'node:stream/consumers';
import { gzipSync } from 'node:zlib';
import { TasksClientExtension } from '@modelcontextprotocol/client/ext/tasks';
import { nodeServer, PROBING, sessionless } from './lib/generations.js';
import {
  assert,
  assertFailedCall,
  assertOutcome,
  assertRefusal,
  connect,
  open,
  range,
  request,
  rpc,
  shared,
  sleep,
  test,
  times,
  waitFor,
} from './lib/harness.js';

const MIB = 1024 * 1024;
const upstream = 'mcp_tasks on;';
const as = (user) => ({ headers: { 'x-user': user } });

const workers = shared((lab) =>
  Promise.all(
    ['json', 'sse', 'auto'].map((responseMode) =>
      nodeServer(lab, 'tasks', { handler: { responseMode } }),
    ),
  ),
);

/** On a busy machine, the default timeout would now and then be an outage. */
const patient = (redis) => `${redis.url} timeout=10s`;

const stores = {
  'two edges with Redis': async (lab, options) =>
    lab.edges(2, { upstream, ...options, redis: patient(await lab.redis()) }),
  'one edge without Redis': (lab, options) => lab.edges(1, { upstream, ...options }),
};
const twoEdges = stores['two edges with Redis'];

async function tasksClient(targets) {
  const tasks = new TasksClientExtension();
  const capabilities = { elicitation: { form: {} } };
  const clientOptions = { ...PROBING, capabilities, extensions: [tasks] };
  const { fetch } = await connect(targets, { sdk: 2, clientOptions });
  const start = async (args) => (await tasks.callTool({ name: 'work', arguments: args })).task;
  return { tasks, start, fetch };
}

const work = (args, options) =>
  sessionless('tools/call', { name: 'work', arguments: args }, options);

const create = async (edge, args = {}, options = {}) =>
  (await request(edge, work(args, options))).message.result.taskId;

const poll = (edge, taskId, options) =>
  request(edge, sessionless('tasks/get', { taskId }, options));

const outcomeOf = async (answer) => (await (await answer).logged()).mcp_outcome;

/** A backend whose results are the tool's arguments over those of a new task. */
const scriptedTasks = (lab) =>
  lab.scripted((exchange) => {
    const { arguments: args, taskId } = exchange.message.params;
    const created = { resultType: 'task', taskId: args?.id, ttlMs: null, ...args };
    exchange.result(args ? created : { resultType: 'complete', taskId });
  });

test('1,000 tasks are polled through alternating edges', { timeout: 240_000 }, async (lab) => {
  const servers = await workers();
  const edges = await twoEdges(lab, { servers, workers: 2 });

  // One client a lane, so that each first poll goes to the edge that did not see the task begin.
  await times(10, async (lane) => {
    const { tasks, start, fetch } = await tasksClient(edges);
    for (let i = 0; i < 100; i++) {
      const tag = `${lane}-${i}`;
      const { taskId } = await start({ tag });
      await tasks.get(taskId);
      const { status, result } = await tasks.get(taskId);
      assert.deepEqual([status, JSON.parse(result.content[0].text).tag], ['completed', tag]);
    }
    assert.deepEqual(fetch.failures, []);
  });

  assert.equal(servers.flatMap(({ ledger }) => ledger.calls()).length, 1000);
  for (const { ledger } of servers) {
    const own = ledger.calls().flatMap(({ task }) => [task, task]);
    const polled = ledger.requests({ rpc: 'tasks/get' }).map(({ headers }) => headers['mcp-name']);
    assert.ok(own.length > 0);
    assert.deepEqual(polled.sort(), own.sort());
  }
  await waitFor(() =>
    edges.every((edge) => edge.accessLog({ mcp_outcome: 'task_routed' }).length === 1000),
  );
});

test('without mcp_tasks, two polls in three miss their task', async (lab) => {
  const edge = await lab.edge({ servers: await workers() });
  const id = await create(edge);
  const answers = await times(3, () => poll(edge, id), 1);
  const codes = answers.map(({ message }) => message.error?.code);
  assert.deepEqual(codes, [-32602, -32602, undefined]);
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
    const taskId = await create(edges[0], { ask: true }, as('ann'));

    for (const method of ['tasks/get', 'tasks/update', 'tasks/cancel']) {
      for (const other of [as('bob'), {}]) {
        const sent = sessionless(method, { taskId }, other);
        const answer = await request(edges.at(-1), sent);
        await assertFailedCall(answer, sent.body.id, 'task_foreign');
        assert.equal(answer.message.error.code, -32602);
      }
    }
    assert.equal(servers.flatMap(({ ledger }) => ledger.requests()).length, 1);
    const { message } = await poll(edges.at(-1), taskId, as('ann'));
    assert.equal(message.result.status, 'input_required');
  });

  test(`a task is kept for its ttlMs, which polls renew, on ${name}`, async (lab) => {
    const edges = await startEdges(lab, { servers: [await scriptedTasks(lab)] });
    await create(edges[0], { id: 'unlimited' });
    await create(edges[0], { id: 'left', ttlMs: 2000 });
    await create(edges[0], { id: 'polled', ttlMs: 2000 });

    for (const end = Date.now() + 3000; Date.now() < end; await sleep(100)) {
      assert.equal(await outcomeOf(poll(edges.at(-1), 'polled')), 'task_routed');
    }
    const outcomes = (id) => Promise.all(edges.map((edge) => outcomeOf(poll(edge, id))));
    assert.deepEqual(new Set(await outcomes('polled')), new Set(['task_routed']));
    assert.deepEqual(new Set(await outcomes('unlimited')), new Set(['task_routed']));
    assert.deepEqual(new Set(await outcomes('left')), new Set(['passed']));
  });

  test(`a ttlMs that grows in the answer to a poll is followed on ${name}`, async (lab) => {
    const server = await scriptedTasks(lab);
    const edges = await startEdges(lab, { servers: [server] });
    await create(edges[0], { id: 'same', ttlMs: 1500 });
    await create(edges[0], { id: 'grows', ttlMs: 1500 });
    server.handler = (exchange) => {
      const { taskId } = exchange.message.params;
      exchange.result({ resultType: 'complete', taskId, ttlMs: taskId === 'same' ? 1500 : 60_000 });
    };
    await Promise.all(['same', 'grows'].map((id) => poll(edges.at(-1), id)));
    await sleep(2000);
    assert.equal(await outcomeOf(poll(edges[0], 'grows')), 'task_routed');
    assert.equal(await outcomeOf(poll(edges[0], 'same')), 'passed');
  });
}

test('Redis keeps a task for 24 hours at most, and never its id', async (lab) => {
  const redis = await lab.redis();
  const [edge] = await lab.edges(1, { servers: [await scriptedTasks(lab)], redis, upstream });
  const day = 24 * 3600 * 1000;
  const cases = [[60_000, 60_000], [null], [undefined], [7 * day], [1e30], [-1], ['soon']];

  for (const [ttlMs, expected = day] of cases) {
    const before = await redis.keys('*:s:*');
    await create(edge, { id: `secret-${ttlMs}`, ttlMs });
    const key = (await redis.keys('*:s:*')).find((other) => !before.includes(other));
    const left = await redis.command('PTTL', key);
    assert.ok(left > expected - 30_000 && left <= expected, `${ttlMs} is kept for ${left} ms`);
    assert.doesNotMatch(key + (await redis.command('GET', key)), /secret/);
  }
});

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
  for (const answer of await times(3, () => poll(edge, 'unknown'))) {
    assert.deepEqual(answer.message.error, { code: -32602, message: 'Task not found' });
    await assertOutcome(answer, 'passed');
  }
  for (const { ledger } of servers) assert.equal(ledger.requests().length, 1);
});

test('the headers and the body must name the same task', async (lab) => {
  const server = await scriptedTasks(lab);
  const edge = await lab.edge({ servers: [server], upstream, location: 'mcp_owner $http_x_user;' });
  await create(edge, { id: 'anns' }, as('ann'));

  for (const [taskId, name] of [
    ['anns', 'other'],
    ['other', 'anns'],
    ['anns', '=?base64?!?='],
  ]) {
    const answer = await poll(edge, taskId, { headers: { 'mcp-name': name } });
    await assertRefusal(answer, 400, 'header_mismatch');
    assert.equal(answer.message.error.code, -32020);
  }

  const sent = sessionless('tasks/cancel', { taskId: 'anns' });
  const twoMethods = JSON.stringify(sent.body).replace('{', '{"method":"ping",');
  await assertRefusal(await request(edge, { ...sent, body: twoMethods }), 400, 'unclassifiable');

  const unmirrored = { headers: { 'mcp-name': undefined, 'mcp-method': undefined } };
  assert.equal((await poll(edge, 'anns', unmirrored)).reason, 'task_foreign');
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
    const sent = work({}, { headers: { 'accept-encoding': 'gzip' } });
    const message = { result: { taskId, resultType: 'task' }, id: sent.body.id, jsonrpc: '2.0' };
    server.handler = (exchange) => write(exchange, JSON.stringify(message, null, 2));
    const answer = await open(edges[0], sent);
    assert.deepEqual(await waitFor(() => answer.message), message);
    server.handler = normal;
    assert.equal(await outcomeOf(poll(edges[1], taskId)), 'task_routed', taskId);
  }
});

test('a result that only mentions a task is not one', async (lab) => {
  const edge = await lab.edge({ servers: [await scriptedTasks(lab)], upstream });
  const nested = { resultType: 'task', taskId: 'nested' };
  await create(edge, { id: 'plain', resultType: 'complete', structuredContent: nested });
  for (const id of ['plain', 'nested']) await assertOutcome(await poll(edge, id), 'passed');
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
      const answer = await request(edge, work({}));
      assert.ok(answer.state === 'ended' && answer.text === body, `${taskId} was changed`);
      server.handler = normal;
      const outcome = await outcomeOf(poll(edge, taskId));
      assert.equal(outcome, size > 4 * MIB ? 'passed' : 'task_routed', taskId);
    }
  }
});

test('the answer that creates a task waits until Redis has it', async (lab) => {
  const redis = await lab.redis();
  const servers = await workers();
  const edges = await lab.edges(2, { servers, redis: patient(redis), upstream });
  await times(3, () => create(edges[0]));

  redis.freeze();
  const told = [];
  const all = times(3, async () => told.push(await create(edges[0])));
  await waitFor(() => servers.every(({ ledger }) => ledger.calls().length === 2));
  await sleep(300);
  assert.deepEqual(told, []);

  redis.thaw();
  await all;
  for (const id of told) await assertOutcome(await poll(edges[1], id), 'task_routed');
});

test('a client may leave while its task is being stored or looked up', async (lab) => {
  const redis = await lab.redis();
  const servers = await workers();
  const [edge] = await lab.edges(1, { servers, redis: patient(redis), upstream });

  redis.freeze();
  const sent = [work({}), work({}), work({}), sessionless('tasks/get', { taskId: 'unknown' })];
  const pending = sent.map(({ headers, body }) => {
    const all = {
      ...headers,
      'content-type': 'application/json',
      accept: 'application/json, text/event-stream',
    };
    return http
      .request(edge.url, { method: 'POST', headers: all, agent: false })
      .on('error', () => {})
      .end(JSON.stringify(body));
  });
  await waitFor(() => servers.every(({ ledger }) => ledger.calls().length === 1));
  await sleep(100);
  pending.forEach((req) => req.destroy());
  await waitFor(() => edge.accessLog().length === sent.length, 'nginx to notice');

  redis.thaw();
  await assertOutcome(await poll(edge, await create(edge)), 'task_routed');
});

test('while Redis is down, only an edge that has cached a task routes it', async (lab) => {
  const redis = await lab.redis();
  const edges = await lab.edges(2, { servers: await workers(), redis, upstream });
  const earlier = await create(edges[0]);
  await redis.kill();
  const later = await create(edges[0]);

  for (const taskId of [earlier, later]) {
    await assertOutcome(await poll(edges[0], taskId), 'task_routed');
    const sent = sessionless('tasks/get', { taskId });
    await assertFailedCall(await request(edges[1], sent), sent.body.id, 'store_unavailable');
  }

  await redis.start();
  for (const taskId of [earlier, later]) {
    await waitFor(async () => {
      const answer = await poll(edges[1], taskId);
      if (answer.reason === 'store_unavailable') return false;
      return assertOutcome(answer, 'task_routed');
    }, 'the task to be written back');
  }
});

test('after Redis is wiped, a poll waits for its task to be written back', async (lab) => {
  const redis = await lab.redis();
  const edges = await lab.edges(2, { servers: await workers(), redis: patient(redis), upstream });
  const id = await create(edges[0]);
  edges[0].freeze();
  await redis.command('FLUSHALL');
  const answer = poll(edges[1], id);
  await sleep(300);
  edges[0].thaw();
  await assertOutcome(await answer, 'task_routed');
});

test('"mcp_store_failure closed" refuses even a cached task while Redis is down', async (lab) => {
  const redis = await lab.redis();
  const options = {
    servers: await workers(),
    redis,
    upstream: `${upstream} mcp_store_failure closed;`,
  };
  const [edge] = await lab.edges(1, options);
  const id = await create(edge);
  await redis.kill();
  await waitFor(async () => (await poll(edge, id)).reason === 'store_unavailable');
});

test('a task survives a reload, and its poll fails cleanly when its server is gone', async (lab) => {
  const [doomed, other] = await times(2, () => scriptedTasks(lab));
  const edge = await lab.edge({ servers: [doomed], upstream, keepalive: 0 });
  const sent = sessionless('tasks/get', { taskId: await create(edge, { id: 'task' }) });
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

/** Creates Ann's tasks `name`-0 and up. Pipelining makes thousands of them cheap. */
async function createMany(edge, name, count) {
  const body = JSON.stringify(rpc('tools/call'));
  const post = (i) =>
    `POST /mcp?${name}-${i} HTTP/1.1\r\nHost: edge\r\nX-User: ann\r\n` +
    `Connection: ${i === count - 1 ? 'close' : 'keep-alive'}\r\n` +
    `Content-Length: ${body.length}\r\n\r\n${body}`;
  const socket = net.connect(edge.port, '127.0.0.1');
  socket.write(range(count).map(post).join(''));
  assert.equal((await consumers.text(socket)).match(/"taskId"/g).length, count);
}

for (const [name, startEdges] of Object.entries(stores)) {
  test(`a client's 10,001st task passes unpinned on ${name}`, async (lab) => {
    const answer = '{"jsonrpc":"2.0","id":1,"result":{"resultType":"task","taskId":"$args"}}';
    const config = ({ listen }) => `server { ${listen} access_log off; return 200 '${answer}'; }`;
    const servers = [await lab.edge({ plain: true, config })];
    const edges = await startEdges(lab, { servers, location: 'mcp_owner $http_x_user;' });
    await times(20, (lane) => createMany(edges[lane % edges.length], lane, 500));
    for (const edge of edges) assert.deepEqual(edge.errorLog('mcp task is not pinned'), []);

    await createMany(edges[0], 'extra', 1);
    await edges[0].waitForLog('mcp task is not pinned');
    await create(edges[0], {}, { ...as('bob'), path: '/mcp?bobs' });
    await assertOutcome(await poll(edges.at(-1), 'extra-0', as('ann')), 'passed');
    for (const edge of edges) {
      await assertOutcome(await poll(edge, '0-0', as('ann')), 'task_routed');
      await assertOutcome(await poll(edge, 'bobs', as('bob')), 'task_routed');
    }
  });
}
