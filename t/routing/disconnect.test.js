// A client leaves while the module waits for something. What it waited for then arrives, which a
// sanitizer build turns into a failure if anything still points to the request.
import {
  assert,
  initialize,
  initializeRequest,
  request,
  rpc,
  test,
  toolCall,
  waitFor,
} from '../lib/harness.js';
import { begin, resetAtOnce, WAYS } from '../lib/leaving.js';
import { gauges, METRICS } from '../lib/prometheus.js';
import { sayLost } from '../lib/recovery.js';
import { redisRelay } from '../lib/redis-relay.js';
import { stored } from '../lib/stored.js';

const TEXT = 'x'.repeat(100_000);

/** One edge, whose Redis and whose server can each be made to wait. */
class Stage {
  /** The sessions that the server has. */
  live = new Set();

  #trap;

  async start(lab, { upstream = '', location = '' }) {
    this.server = await lab.scripted((exchange) => this.#trap?.(exchange) || this.answer(exchange));
    this.redis = await lab.redis();
    this.relay = await redisRelay(lab, this.redis);
    this.options = { servers: [this.server], upstream, location, server: METRICS };
    [this.edge] = await lab.edges(1, { ...this.options, redis: `${this.relay.url} timeout=20s` });
    return this;
  }

  answer(exchange) {
    if (exchange.rpc === 'initialize') return exchange.open(this.newSession());
    if (exchange.session && !this.live.has(exchange.session)) return sayLost(exchange);
    if (exchange.method === 'DELETE') this.live.delete(exchange.session);
    return exchange.normal();
  }

  newSession() {
    const id = `session-${this.server.requests.length}`;
    this.live.add(id);
    return id;
  }

  /** Holds the next request with this JSON-RPC or HTTP method, before or in mid-answer. */
  hold(method, start = (exchange) => () => this.answer(exchange)) {
    let release;
    this.#trap = (exchange) =>
      !release && (exchange.rpc ?? exchange.method) === method && (release = start(exchange));
    return {
      reached: () => waitFor(() => release, `${method} at the server`),
      release: () => release(),
    };
  }

  /** Leaves once the request has come to `gate`, and then opens that. */
  async leaveAt(gate, way, options) {
    const client = await begin(way, this.edge, options);
    await gate.reached();
    await client.leave();
    gate.release();
  }

  count(method) {
    return this.server.requests.filter((exchange) => exchange.rpc === method).length;
  }

  streams() {
    return this.server.requests.filter(({ method, closed }) => method === 'GET' && !closed);
  }
}

/** Runs a scene once for each way of leaving. No request may be left to hold up nginx's exit. */
function scene(name, options, play) {
  test(`a client leaves ${name}`, async (lab) => {
    const stage = await new Stage().start(lab, options);
    for (const [label, way] of Object.entries(WAYS)) {
      await play(stage, way, lab).catch((cause) => {
        throw new Error(`over ${label}: ${cause.message}`, { cause });
      });
    }
    await (await initialize(stage.edge)).whoami();
    assert.ok(await stage.edge.stop(), 'nginx did not exit');
  });
}

const IDLE = 'mcp_idle_timeout 1s;';

const allDeleted = (stage) => waitFor(() => stage.live.size === 0, 'every session to be deleted');

for (const inspect of ['off', 'on']) {
  const location = `mcp_inspect ${inspect};`;
  scene(`while its body is read, with mcp_inspect ${inspect}`, { location }, async (stage, way) => {
    const session = await initialize(stage.edge);
    const before = stage.server.requests.length;
    for (const sendOnly of [0, 20, 60_000]) {
      const body = toolCall('echo', { text: TEXT });
      await (await begin(way, stage.edge, { session, body, sendOnly })).leave();
    }
    await session.whoami();
    assert.equal(stage.server.requests.length, before + 1);
  });
}

for (const [name, body] of Object.entries({ call: toolCall(), GET: undefined })) {
  scene(`while Redis looks up the session of its ${name}`, {}, async (stage, way, lab) => {
    stage.other ??= (await lab.edges(1, { ...stage.options, redis: stage.redis }))[0];
    const session = await initialize(stage.other);
    const before = stage.server.requests.length;
    await stage.leaveAt(stage.relay.hold('get'), way, { session, body });
    await session.whoami({ via: stage.edge });
    assert.equal(stage.server.requests.length, before + 1);
  });
}

const ONE_EACH = { upstream: 'mcp_max_sessions per_client=1;' };

scene('while its initialize is admitted', ONE_EACH, async (stage, way) => {
  await stage.leaveAt(stage.relay.hold('client'), way, { body: initializeRequest() });
  const session = await initialize(stage.edge);
  assert.equal(stage.live.size, 1);
  await session.delete();
});

for (const cap of ['per_client', 'per_server']) {
  for (const script of ['evict', 'evicting']) {
    const upstream = `mcp_max_sessions ${cap}=1 evict;`;
    scene(`during an eviction over ${cap}, at "${script}"`, { upstream }, async (stage, way) => {
      if (!stage.live.size) await initialize(stage.edge);
      await stage.leaveAt(stage.relay.hold(script), way, { body: initializeRequest() });
      const { session } = await (await initialize(stage.edge)).whoami();
      await waitFor(() => [...stage.live].join() === session, 'one session to be left');
    });
  }
}

test('the next client waits for the eviction of one that has left', async (lab) => {
  const stage = await new Stage().start(lab, { upstream: 'mcp_max_sessions per_server=1 evict;' });
  const [slow] = await lab.edges(1, { ...stage.options, redis: stage.redis.patient });
  await initialize(stage.edge);

  // A use that is reported after the claim would withdraw it.
  const reported = stage.relay.hold('sync', 2);
  await reported.reached();
  reported.release();

  // A claim stands only once every edge has read of it.
  slow.freeze();
  await stage.leaveAt(stage.relay.hold('evict'), WAYS['HTTP/1.1'], { body: initializeRequest() });
  const gate = stage.relay.hold('evict');
  const next = request(stage.edge, { body: initializeRequest() });
  await gate.reached();
  gate.release();
  slow.thaw();

  assert.equal((await next).status, 200);
});

/** Sends the headers and half of a result; returns a function that sends the rest. */
function halfAnswer(exchange, type, headers) {
  const result = { protocolVersion: '2025-11-25', capabilities: {}, text: TEXT };
  const json = JSON.stringify({ jsonrpc: '2.0', id: exchange.message.id, result });
  const text = type === 'application/json' ? json : `data: ${json}\n\n`;
  exchange.res.writeHead(200, { 'Content-Type': type, ...headers }).write(text.slice(0, 50_000));
  return () => exchange.res.end(text.slice(50_000));
}

scene('before its initialize is answered', { upstream: IDLE }, async (stage, way) => {
  const before = stage.server.deletes().length;
  await stage.leaveAt(stage.hold('initialize'), way, { body: initializeRequest() });
  await waitFor(() => stage.server.deletes().length > before, 'a DELETE');
  assert.equal(stage.live.size, 0);
});

for (const type of ['application/json', 'text/event-stream']) {
  scene(`while the ${type} of its initialize is held`, { upstream: IDLE }, async (stage, way) => {
    const gate = stage.hold('initialize', (exchange) =>
      halfAnswer(exchange, type, { 'Mcp-Session-Id': stage.newSession() }),
    );
    await stage.leaveAt(gate, way, { body: initializeRequest() });
    await allDeleted(stage);
  });

  scene(`while the ${type} of its call is held`, {}, async (stage, way) => {
    const session = await initialize(stage.edge);
    const before = stage.count('tools/call');
    const gate = stage.hold('tools/call', (exchange) => halfAnswer(exchange, type));
    await stage.leaveAt(gate, way, { session, body: toolCall() });
    await session.whoami();
    assert.equal(stage.count('tools/call'), before + 2);
  });
}

const REPLAY = {
  'the error that says so': (stage) =>
    stage.hold('tools/call', ({ res }) => {
      res.writeHead(404).write('Session not');
      return () => res.end(' found');
    }),
  'the second look at its record': ({ relay }) => relay.hold('get'),
  'the lock': ({ relay }) => relay.hold('lock'),
  'the stored initialize': ({ relay }) => relay.hold('get', 2),
  initialize: (stage) => stage.hold('initialize'),
  'notifications/initialized': (stage) => stage.hold('notifications/initialized'),
  'logging/setLevel': (stage) => stage.hold('logging/setLevel'),
  'resources/subscribe': (stage) => stage.hold('resources/subscribe'),
  'the new record': ({ relay }) => relay.hold('put'),
};

const RECOVER = { upstream: 'mcp_recover on;' };

async function lostSession(stage) {
  const session = await initialize(stage.edge);
  await session.post(rpc('logging/setLevel', { level: 'debug' }));
  await session.post(rpc('resources/subscribe', { uri: 'test://a' }));
  await stored(stage.edge.lab, 'debug', 'test://a');
  stage.live.clear();
  return session;
}

async function assertRecovers(stage, session) {
  const { session: id } = await session.whoami();
  const sent = stage.server.requests.filter((exchange) => exchange.session === id);
  assert.deepEqual(
    sent.map((exchange) => exchange.rpc),
    ['notifications/initialized', 'logging/setLevel', 'resources/subscribe', 'tools/call'],
  );
  await session.delete();
  await allDeleted(stage);
}

for (const [step, gate] of Object.entries(REPLAY)) {
  scene(`while its lost session waits for ${step}`, RECOVER, async (stage, way) => {
    const session = await lostSession(stage);
    await stage.leaveAt(gate(stage), way, { session, body: toolCall() });
    await assertRecovers(stage, session);
  });
}

scene("while it waits for another request's replay", RECOVER, async (stage, way) => {
  const session = await lostSession(stage);
  const replay = stage.hold('initialize');
  const first = await begin(way, stage.edge, { session, body: toolCall() });
  await replay.reached();
  const before = stage.count('tools/call');
  const second = await begin(way, stage.edge, { session, body: toolCall() });
  await waitFor(() => stage.count('tools/call') > before, 'the second call');
  await first.leave();
  await second.leave();
  replay.release();
  await assertRecovers(stage, session);
});

const TASKS = { upstream: 'mcp_tasks on;' };

const poll = (taskId) => ({ body: rpc('tasks/get', { taskId }), headers: { 'mcp-name': taskId } });

for (const streamed of [false, true]) {
  scene(`while its ${streamed ? 'streamed ' : ''}task is stored`, TASKS, async (stage, way) => {
    const taskId = `task-${stage.server.requests.length}`;
    const result = { resultType: 'task', taskId, ttlMs: 60_000 };
    stage.hold('tools/call', (exchange) => {
      if (!streamed) exchange.result(result);
      else {
        exchange.stream();
        exchange.event({ jsonrpc: '2.0', id: exchange.message.id, result });
        exchange.res.end();
      }
      return true;
    });
    await stage.leaveAt(stage.relay.hold('put'), way, { body: toolCall() });
    const answer = await request(stage.edge, poll(taskId));
    assert.equal((await answer.logged()).mcp_outcome, 'task_routed');
  });
}

scene('while Redis looks up its task', TASKS, async (stage, way) => {
  const before = stage.count('tasks/get');
  await stage.leaveAt(stage.relay.hold('get'), way, poll('unknown'));
  await request(stage.edge, poll('unknown'));
  assert.equal(stage.count('tasks/get'), before + 1);
});

const ONE_STREAM = { upstream: 'mcp_max_streams per_server=1 per_client=5;' };

const parked = async ({ edge }) => (await gauges(edge))('streams_parked');

async function assertSlotIsFree(stage) {
  await waitFor(async () => !stage.streams().length && !(await parked(stage)), 'no stream');
  const stream = await (await initialize(stage.edge)).listen();
  await waitFor(() => stage.streams().length === 1, 'a new stream to get the slot');
  stream.close();
  await waitFor(() => !stage.streams().length, 'that stream to end');
}

const ATTACHING = {
  "is counted against its client's cap": ({ relay }) => relay.hold('client'),
  'asks for a slot': ({ relay }) => relay.hold('slots'),
  'waits for the server': (stage) => stage.hold('GET'),
};

for (const [step, gate] of Object.entries(ATTACHING)) {
  scene(`while its stream ${step}`, ONE_STREAM, async (stage, way) => {
    const session = await initialize(stage.edge);
    await stage.leaveAt(gate(stage), way, { session });
    await assertSlotIsFree(stage);
  });
}

async function parkedClient(stage, way) {
  const holder = await (await initialize(stage.edge)).listen();
  await waitFor(() => stage.streams().length === 1, 'the first stream');
  const client = await begin(way, stage.edge, { session: await initialize(stage.edge) });
  await waitFor(async () => client.answered() && (await parked(stage)) === 1, 'a parked stream');
  return { holder, client };
}

scene('while its stream is parked', ONE_STREAM, async (stage, way) => {
  const { holder, client } = await parkedClient(stage, way);
  await client.leave();
  await waitFor(async () => (await parked(stage)) === 0, 'no parked stream');
  holder.close();
  await assertSlotIsFree(stage);
});

scene('while its parked stream is being attached', ONE_STREAM, async (stage, way) => {
  const { holder, client } = await parkedClient(stage, way);
  const gate = stage.hold('GET');
  holder.close();
  await gate.reached();
  await client.leave();
  gate.release();
  await assertSlotIsFree(stage);
});

scene('while its stream waits to be attached again', ONE_STREAM, async (stage, way) => {
  const client = await begin(way, stage.edge, { session: await initialize(stage.edge) });
  await waitFor(() => client.answered() && stage.streams().length, 'the stream');
  stage.streams()[0].drop();
  await waitFor(() => !stage.streams().length, 'the drop');
  await client.leave();
  await assertSlotIsFree(stage);
});

scene('while its listen stream waits to be acknowledged', ONE_STREAM, async (stage, way) => {
  const gate = stage.hold('subscriptions/listen', (exchange) => {
    exchange.stream();
    return () => exchange.event({ method: 'notifications/subscriptions/acknowledged' });
  });
  await stage.leaveAt(gate, way, { body: rpc('subscriptions/listen', { notifications: {} }) });
  await assertSlotIsFree(stage);
});

test('a DELETE reaches its server though its HTTP/2 stream is reset at once', async (lab) => {
  const server = await lab.scripted();
  const edge = await lab.edge({ servers: [server], location: 'proxy_ignore_client_abort on;' });
  const client = await initialize(edge);
  const { session } = await client.whoami();

  await resetAtOnce(edge, 'DELETE', { 'mcp-session-id': client.id });

  const deleted = await waitFor(() => server.deletes()[0], 'the DELETE');
  assert.equal(deleted.session, session);
});
