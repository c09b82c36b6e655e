// The Events extension; and the listens that, like its streams, cannot make up for a gap.
import fs from 'node:fs';
import { EventsClientExtension } from '@modelcontextprotocol/client/ext/events';
import { api } from '../lib/admin.js';
import { nodeServer, PROBING, sessionless } from '../lib/generations.js';
import {
  assert,
  assertRefusal,
  connect,
  eventually,
  notification,
  open,
  range,
  repoPath,
  request,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { deploy, observed, onBothStores } from '../lib/outages.js';
import { scrape } from '../lib/prometheus.js';
import { ACKNOWLEDGED, beats, ended, HEARTBEAT, Subscription } from '../lib/streams.js';

const ACTIVE = 'notifications/events/active';
const EVENT = 'notifications/events/event';
const EXHAUSTED = -32025;

async function feedServers(lab, count) {
  const feed = lab.file('feed', '');
  const servers = await times(count, () => nodeServer(lab, 'events', { feed }));
  let written = 0;
  const write = () => (fs.appendFileSync(feed, `${written}\n`), ++written);
  return { servers, write };
}

async function eventsClient(edges) {
  const events = new EventsClientExtension();
  const clientOptions = { ...PROBING, extensions: [events] };
  const { errors } = await connect(edges, { sdk: 2, clientOptions });
  return { errors, subscribe: () => events.subscribe({ name: 'line', delivery: 'push' }) };
}

/** What a subscription has had so far, and the `error` that has ended it. */
function follow(subscription) {
  const seen = { lines: [] };
  (async () => {
    for await (const { data } of subscription) seen.lines.push(Number(data.text));
  })().catch((error) => (seen.error = error));
  return seen;
}

const eventStream = (edge, params, options) =>
  open(edge, sessionless('events/stream', { name: 'line', cursor: null, ...params }, options));

async function active(...args) {
  const stream = await eventStream(...args);
  await stream.waitForMessage(ACTIVE);
  return stream;
}

/** Accepts every event stream, and acknowledges all that a listen asks for. */
const accepting = (lab) =>
  lab.scripted((x) => {
    if (!['events/stream', 'subscriptions/listen'].includes(x.rpc)) return x.result({});
    const { notifications } = x.message.params;
    x.stream();
    x.event(notification(notifications ? ACKNOWLEDGED : ACTIVE, { notifications }));
  });

const edgeOf = (lab, servers, upstream, options) =>
  lab.edge(observed({ servers, upstream, server: HEARTBEAT, ...options }));

test('the official client gets every event, once, through a deploy', async (lab) => {
  const { servers, write } = await feedServers(lab, 3);
  const redis = (await lab.redis()).patient;
  const edges = await lab.edges(
    2,
    observed({ servers, redis, upstream: 'mcp_recover on; mcp_queue 100;' }),
  );
  const seen = follow(await (await eventsClient(edges)).subscribe());

  // The official client drops an event that it has had, so this one shows what it is sent.
  const sent = [];
  const raw = [await active(edges[0])];
  const cursorOf = ({ messages }) => messages.findLast(({ params }) => params?.cursor);
  let following = true;
  lab.closeFirst(() => (following = false));
  (async () => {
    for (let cursor; following; raw.push(await eventStream(edges[0], { cursor }))) {
      cursor = cursorOf(await raw.at(-1).done)?.params.cursor ?? cursor;
      if (!following) return;
    }
  })().catch((error) => sent.push(error));

  const writer = setInterval(write, 50);
  lab.closeFirst(() => clearInterval(writer));
  const { code, output } = await deploy(lab, new URL('/admin', edges[0].url).href, (address) =>
    servers.find((server) => server.address === address).restart(),
  );
  assert.equal(code, 0, output);
  clearInterval(writer);

  const all = range(write());
  const lines = ({ messages }) =>
    messages.flatMap(({ method, params }) => (method === EVENT ? Number(params.data.text) : []));
  await waitFor(() => seen.error ?? seen.lines.includes(all.at(-1)), 'the last event', 60_000);
  assert.deepEqual(seen, { lines: all });
  await eventually(() => [...sent, ...raw.flatMap(lines)], all);
  assert.ok(raw.length > 1);
  following = false;
});

test('a drain with "move" ends an event stream, and its client misses nothing', async (lab) => {
  const { servers, write } = await feedServers(lab, 2);
  const edge = await edgeOf(lab, servers, 'mcp_recover on;');
  const { subscribe, errors } = await eventsClient(edge);
  const seen = follow(await subscribe());
  const [home, other] = servers[0].ledger.streams().open ? servers : [...servers].reverse();

  write();
  await api(edge, 'drain', { upstream: 'workers', server: home.address, move: true });
  await edge.logged({ mcp_outcome: 'stream_ended' });
  write();
  await eventually(() => seen, { lines: [0, 1] });
  await eventually(() => [home, other].map(({ ledger }) => ledger.streams().open), [0, 1]);
  assert.deepEqual(errors, []);
});

test("the official client knows a limit's error, and does not try again", async (lab) => {
  const { servers } = await feedServers(lab, 1);
  const exhausted = { kind: 'resourceExhausted' };

  const perServer = await eventsClient(await edgeOf(lab, servers, 'mcp_max_streams per_server=1;'));
  await perServer.subscribe();
  await assert.rejects(perServer.subscribe(), exhausted);

  const edge = await edgeOf(lab, servers, 'mcp_max_streams per_client=1;', { workers: 1 });
  const perClient = await eventsClient(edge);
  const older = follow(await perClient.subscribe());
  await perClient.subscribe();
  assert.equal((await waitFor(() => older.error)).kind, exhausted.kind);
  await edge.logged({ mcp_outcome: 'stream_limit' });
});

onBothStores('event streams take the slots of every server, and no more', async (lab, start) => {
  const servers = await times(2, () => accepting(lab));
  const edges = await start({ servers, upstream: 'mcp_max_streams per_server=1;' });
  const held = await times(2, () => active(edges[0]), 1);

  for (const i of range(3)) {
    const answer = await (await eventStream(edges.at(-i % 2))).done;
    const { code, data } = answer.message.error;
    assert.deepEqual([answer.status, code, data.limit], [200, EXHAUSTED, 'subscriptions']);
    assert.equal((await answer.logged()).mcp_outcome, 'stream_refused');
  }

  // The extension's error would end a subscription that has only been moved.
  const back = await (await eventStream(edges[0], { cursor: '7' })).done;
  assert.deepEqual([back.message.error.code, back.reason], [-32603, 'stream_refused']);
  assert.deepEqual(
    servers.map(({ requests }) => requests.length),
    [1, 1],
  );

  held[0].close();
  await waitFor(async () => (await (await eventStream(edges[0])).waitForMessage()).method);
});

test('an event stream is neither idle nor preempted, and is never sent again', async (lab) => {
  const server = await accepting(lab);
  const upstream = 'mcp_max_streams per_server=2; mcp_stream_idle_timeout 100ms;';
  const edge = await edgeOf(lab, [server], upstream, { workers: 1 });
  const stream = await active(edge);
  const [exchange] = server.requests;
  await times(2, () => Subscription.acknowledged(server, edge), 1);
  await beats(stream, 15);
  assert.equal(exchange.closed, false);

  exchange.drop();
  await ended(stream, 'stream_ended');
  assert.deepEqual(
    [stream.message.id, stream.message.result.resultType],
    [exchange.message.id, 'complete'],
  );
  assert.equal(server.requests.filter(({ rpc }) => rpc === 'events/stream').length, 1);
});

test('the result with which a server closes an event stream reaches its client', async (lab) => {
  const server = await accepting(lab);
  const stream = await active(await edgeOf(lab, [server]));
  const [exchange] = server.requests;
  const result = { jsonrpc: '2.0', id: exchange.message.id, result: { _meta: { own: true } } };
  exchange.event(result);
  exchange.res.end();
  await ended(stream, 'stream_ended');
  assert.deepEqual(stream.messages.slice(1), [result]);
});

test("an extension's methods pass mcp_inspect, and those of Events are measured", async (lab) => {
  const server = await accepting(lab);
  const options = { location: 'mcp_inspect on;', log: ['mcp_name'] };
  const edge = await edgeOf(lab, [server], 'mcp_call_metrics on;', options);
  const methods = ['poll', 'subscribe', 'unsubscribe'].map((verb) => `events/${verb}`);
  const named = (name) => ({ headers: { 'mcp-name': name } });

  await active(edge);
  for (const method of methods) {
    const entry = await (await request(edge, sessionless(method, { name: 'line' }))).logged();
    assert.deepEqual([entry.mcp_outcome, entry.mcp_name], ['passed', 'line']);
    const forged = await request(edge, sessionless(method, { name: 'line' }, named('other')));
    await assertRefusal(forged, 400, 'header_mismatch');
  }
  for (const sent of [
    sessionless('events/list'),
    sessionless('skills/get', { a: 1 }, named('1')),
  ]) {
    assert.deepEqual((await request(edge, sent)).message.result, {});
  }

  const { value } = await scrape(edge);
  for (const method of [...methods, 'events/list', 'other']) {
    assert.equal(value('call_duration_seconds_count', { method, result: 'ok' }), 1, method);
  }
});

test('the documented key keeps a webhook subscription on one server', async (lab) => {
  const [http] = /^map \$http_mcp_method [^}]*}/m.exec(
    fs.readFileSync(repoPath('docs/sessionless.md'), 'utf8'),
  );
  const servers = await times(3, () => accepting(lab));
  const edge = await lab.edge({ servers, http, location: 'mcp_key $webhook_key;' });
  const send = (verb) => request(edge, sessionless(`events/${verb}`, { name: 'line' }));
  const counts = () => servers.map(({ requests }) => requests.length).sort();

  for (const verb of ['subscribe', 'subscribe', 'unsubscribe']) await send(verb);
  assert.deepEqual(counts(), [0, 0, 3]);
  await times(6, () => send('poll'), 1);
  assert.ok(counts().every(Boolean));
});

test('a listen that follows tasks ends rather than be parked', async (lab) => {
  const server = await accepting(lab);
  const notifications = { taskIds: ['a'] };
  const cases = {
    'mcp_max_streams per_server=1;': (edge) => Subscription.acknowledged(server, edge),
    'mcp_stream_idle_timeout 100ms;': () => {},
    '': () => server.requests.at(-1).drop(),
  };

  for (const [upstream, displace] of Object.entries(cases)) {
    const edge = await edgeOf(lab, [server], upstream);
    const { stream, id } = await Subscription.acknowledged(server, edge, { notifications });
    await displace(edge);
    await ended(stream, 'stream_ended');
    assert.equal(server.requests.filter(({ message }) => message.id === id).length, 1);
  }
});

test('a listen is told after a gap that the events may have changed', async (lab) => {
  const server = await accepting(lab);
  const notifications = { eventsListChanged: true, taskIds: [] };
  const edge = await edgeOf(lab, [server]);
  const listen = await Subscription.acknowledged(server, edge, { notifications });
  server.requests[0].drop();
  await eventually(() => listen.methods, [ACKNOWLEDGED, 'notifications/events/list_changed']);
});
