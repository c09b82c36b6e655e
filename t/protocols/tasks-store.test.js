// How long and how many tasks are kept, and what becomes of them when Redis fails.
import net from 'node:net';
import consumers from 'node:stream/consumers';
import { as } from '../lib/admin.js';
import {
  createTask,
  pollTask,
  scriptedTasks,
  sessionless,
  taskServers,
} from '../lib/generations.js';
import {
  assert,
  assertFailedCall,
  assertOutcome,
  range,
  request,
  rpc,
  shared,
  sleep,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { redisRelay } from '../lib/redis-relay.js';
import { bothStores } from '../lib/stores.js';

const upstream = 'mcp_tasks on;';

const workers = shared(taskServers);

const stores = bothStores((options) => ({ upstream, ...options }));

for (const [name, startEdges] of Object.entries(stores)) {
  test(`a task is kept for its ttlMs, which polls renew, on ${name}`, async (lab) => {
    const edges = await startEdges(lab, { servers: [await scriptedTasks(lab)] });
    await createTask(edges[0], { id: 'unlimited' });
    await createTask(edges[0], { id: 'left', ttlMs: 4000 });
    await createTask(edges[0], { id: 'polled', ttlMs: 4000 });

    for (const end = Date.now() + 5000; Date.now() < end; await sleep(100)) {
      await assertOutcome(await pollTask(edges.at(-1), 'polled'), 'task_routed');
    }
    const expected = { polled: 'task_routed', unlimited: 'task_routed', left: 'passed' };
    for (const [id, outcome] of Object.entries(expected)) {
      await Promise.all(
        edges.map(async (edge) => assertOutcome(await pollTask(edge, id), outcome)),
      );
    }
  });

  test(`a ttlMs that grows in the answer to a poll is followed on ${name}`, async (lab) => {
    const server = await scriptedTasks(lab);
    const edges = await startEdges(lab, { servers: [server] });
    await createTask(edges[0], { id: 'same', ttlMs: 4000 });
    await createTask(edges[0], { id: 'grows', ttlMs: 4000 });
    server.handler = (exchange) => {
      const { taskId } = exchange.message.params;
      exchange.result({ resultType: 'complete', taskId, ttlMs: taskId === 'same' ? 4000 : 60_000 });
    };
    await Promise.all(['same', 'grows'].map((id) => pollTask(edges.at(-1), id)));
    await sleep(4500); // to ask whether it has expired would renew it
    await assertOutcome(await pollTask(edges[0], 'grows'), 'task_routed');
    await assertOutcome(await pollTask(edges[0], 'same'), 'passed');
  });
}

test('Redis keeps a task for 24 hours at most, and never its id', async (lab) => {
  const redis = await lab.redis();
  const [edge] = await lab.edges(1, {
    servers: [await scriptedTasks(lab)],
    redis: redis.patient,
    upstream,
  });
  const day = 24 * 3600 * 1000;
  const cases = [[60_000, 60_000], [null], [undefined], [7 * day], [1e30], [-1], ['soon']];

  for (const [ttlMs, expected = day] of cases) {
    const before = await redis.keys('*:s:*');
    await createTask(edge, { id: `secret-${ttlMs}`, ttlMs });
    const key = (await redis.keys('*:s:*')).find((other) => !before.includes(other));
    const left = await redis.command('PTTL', key);
    assert.ok(left > expected - 30_000 && left <= expected, `${ttlMs} is kept for ${left} ms`);
    assert.doesNotMatch(key + (await redis.command('GET', key)), /secret/);
  }
});

test('the answer that creates a task waits until Redis has it', async (lab) => {
  const redis = await lab.redis();
  const servers = await workers();
  const edges = await lab.edges(2, { servers, redis: redis.patient, upstream });
  await times(3, () => createTask(edges[0]));

  redis.freeze();
  const told = [];
  const all = times(3, async () => told.push(await createTask(edges[0])));
  await waitFor(() => servers.every(({ ledger }) => ledger.calls().length === 2));
  await sleep(300);
  assert.deepEqual(told, []);

  redis.thaw();
  await all;
  for (const id of told) await assertOutcome(await pollTask(edges[1], id), 'task_routed');
});

test('while Redis is down, only an edge that has cached a task routes it', async (lab) => {
  const redis = await lab.redis();
  const edges = await lab.edges(2, { servers: await workers(), redis: redis.patient, upstream });
  const earlier = await createTask(edges[0]);
  await redis.kill();
  const later = await createTask(edges[0]);

  for (const taskId of [earlier, later]) {
    await assertOutcome(await pollTask(edges[0], taskId), 'task_routed');
    const sent = sessionless('tasks/get', { taskId });
    await assertFailedCall(await request(edges[1], sent), sent.body.id, 'store_unavailable');
  }

  await redis.start();
  for (const taskId of [earlier, later]) {
    await waitFor(async () => {
      const answer = await pollTask(edges[1], taskId);
      if (answer.reason === 'store_unavailable') return false;
      return assertOutcome(answer, 'task_routed');
    }, 'the task to be written back');
  }
});

test('after Redis is wiped, a poll waits for its task to be written back', async (lab) => {
  const redis = await lab.redis();
  const relay = await redisRelay(lab, redis);
  const servers = await workers();
  const [creator] = await lab.edges(1, { servers, redis: redis.patient, upstream });
  const [other] = await lab.edges(1, { servers, redis: `${relay.url} timeout=5s`, upstream });
  const id = await createTask(creator);
  creator.freeze();
  await redis.command('FLUSHALL');

  const lookup = relay.hold('get');
  const answer = pollTask(other, id);
  await lookup.reached();
  lookup.release();
  creator.thaw();
  await assertOutcome(await answer, 'task_routed');
});

test('"mcp_store_failure closed" refuses even a cached task while Redis is down', async (lab) => {
  const redis = await lab.redis();
  const options = {
    servers: await workers(),
    redis: redis.patient,
    upstream: `${upstream} mcp_store_failure closed;`,
  };
  const [edge] = await lab.edges(1, options);
  const id = await createTask(edge);
  await redis.kill();
  await waitFor(async () => (await pollTask(edge, id)).reason === 'store_unavailable');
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

    await createMany(edges[0], 'extra', 3);
    await edges[0].waitForLog('mcp task is not pinned');
    await createTask(edges[0], {}, { ...as('bob'), path: '/mcp?bobs' });
    await assertOutcome(await pollTask(edges.at(-1), 'extra-0', as('ann')), 'passed');
    assert.equal(edges[0].errorLog('mcp task is not pinned').length, 1);
    for (const edge of edges) {
      await assertOutcome(await pollTask(edge, '0-0', as('ann')), 'task_routed');
      await assertOutcome(await pollTask(edge, 'bobs', as('bob')), 'task_routed');
    }
  });
}
