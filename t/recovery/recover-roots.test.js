// A recovered session runs no call until its new server has the client's roots.
import fs from 'node:fs';
import path from 'node:path';
import { pathToFileURL } from 'node:url';
import { ListRootsRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { FilesystemBridge } from '../lib/bridge.js';
import {
  assert,
  assertNotFound,
  connect,
  initialize,
  sleep,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { assertNotice } from '../lib/notice.js';
import { loseSessions, onOneStore, received, twoEdges, untilServed } from '../lib/recovery.js';
import { stored } from '../lib/stored.js';

const KILLS = Number(process.env.MCP_KILLS ?? 4);

test(
  `server-filesystem keeps to the roots in ${KILLS} kills of its process`,
  { timeout: 60_000 + KILLS * 30_000 },
  async (lab) => {
    const bridge = await lab.start(FilesystemBridge, 'bridge');
    const file = (name) => path.join(bridge.files, name, 'file');
    for (const name of ['inside', 'outside']) {
      fs.mkdirSync(path.dirname(file(name)), { recursive: true });
      fs.writeFileSync(file(name), name);
    }

    const roots = [{ uri: pathToFileURL(path.dirname(file('inside'))).href }];
    const { client } = await connect(await twoEdges(lab, { servers: [bridge] }), {
      clientOptions: { capabilities: { roots: { listChanged: true } } },
      setup: (peer) => peer.setRequestHandler(ListRootsRequestSchema, () => ({ roots })),
    });
    const read = async (name) =>
      (await client.callTool({ name: 'read_text_file', arguments: { path: file(name) } }))
        .content[0].text;

    // The bridge drops the server's first question if the client's stream is not yet open.
    await waitFor(async () => {
      await client.sendRootsListChanged();
      return /^Access denied/.test(await read('outside'));
    }, 'the first process to have the roots');

    for (let kill = 0; kill < KILLS; kill++) {
      const { child } = bridge;
      process.kill(child, 'SIGKILL');

      // These calls come before, during and after the replay. One that the kill has hit fails.
      await times(4, async (i) => {
        await sleep(i * 200);
        const text = await waitFor(() => read('outside').catch(() => null), 'a result', 30_000);
        assert.match(text, /^Access denied/, `after kill ${kill}`);
      });
      assert.equal(await read('inside'), 'inside');
      assert.notEqual(bridge.child, child);
    }
  },
);

const QUESTION = { jsonrpc: '2.0', id: 'which', method: 'roots/list' };
const CHANGED = { jsonrpc: '2.0', method: 'notifications/roots/list_changed' };
const rootsOf = (name) => ({ roots: [{ uri: `file:///${name}` }] });
const reply = (result) => ({ jsonrpc: '2.0', id: 0, result });
const isAnswer = ({ message }) => message?.id === QUESTION.id;
const answers = (server) => server.requests.filter(isAnswer).map(({ message }) => message.result);

/** A handler that asks on the GET once it is initialized, and has `take` answer the reply. */
function asking(take = (exchange) => exchange.reply(202)) {
  const streams = new Map();
  return (exchange) => {
    if (isAnswer(exchange)) return take(exchange);
    if (exchange.method === 'GET') {
      // as the SDKs do
      if (!exchange.headers.accept?.includes('text/event-stream')) return exchange.reply(406);
      streams.set(exchange.session, exchange);
    }
    if (exchange.rpc === 'notifications/initialized') {
      streams.get(exchange.session)?.event(QUESTION);
    }
    return exchange.normal();
  };
}

async function withRoots(lab, start, body = reply(rootsOf('a'))) {
  const server = await lab.scripted();
  const session = await initialize(await start({ servers: [server] }), { token: 'mine' });
  await (await session.post(body)).logged();
  await stored(lab, 'roots');
  return { server, session };
}

test('calls through any edge wait until the server has taken its answer', async (lab) => {
  const { server, session } = await withRoots(lab, (options) => twoEdges(lab, options));
  loseSessions(
    server,
    asking(() => {}),
  );

  const calls = times(4, () => session.whoami());
  const answer = await waitFor(() => server.requests.find(isAnswer));
  const ran = () => received(server, 'tools/call').filter((x) => x.session === answer.session);

  // Longer than a server has to ask.
  await sleep(1500);
  assert.deepEqual([answers(server), ran().length], [[rootsOf('a')], 0]);
  answer.reply(202);
  await calls;
  assert.equal(ran().length, 4);
});

test('under "notify", a dormant session gives its roots before the notice', async (lab) => {
  const upstream = 'mcp_recover notify; mcp_idle_timeout 2s;';
  const { server, session } = await withRoots(lab, (all) => twoEdges(lab, { ...all, upstream }));
  await session.whoami();
  await waitFor(() => server.deletes().length, 'the DELETE');
  loseSessions(server, asking());

  assertNotice(await session.call('whoami'));
  assert.deepEqual(answers(server), [rootsOf('a')]);
});

for (const [limit, count, upstream] of [
  [1, 1, ''],
  [2, 6, 'mcp_queue 100 timeout=60s;'],
]) {
  onOneStore(`the roots are given at max_conns=${limit}`, async (lab, start) => {
    const server = await lab.scripted();
    const servers = [`${server.address} max_conns=${limit}`];
    const edges = await start({ servers, upstream, workers: 1 });
    const sessions = await times(count, () => initialize(edges), 1);
    for (const session of sessions) await (await session.post(reply(rootsOf('a')))).logged();

    loseSessions(server, asking());
    await Promise.all(sessions.map((session) => session.whoami()));
    assert.equal(answers(server).length, count);
  });
}

for (const [what, handler] of [
  ['refuses the answer', asking((exchange) => exchange.reply(400))],
  ['fails the stream', (x) => (x.method === 'GET' ? x.reply(503) : x.normal())],
]) {
  onOneStore(`a server that ${what} gets no call`, async (lab, start) => {
    const { server, session } = await withRoots(lab, start);
    loseSessions(server, handler);
    assert.equal((await session.call('whoami')).reason, 'recovery_failed');
    assert.equal(received(server, 'tools/call').length, 1);
  });
}

onOneStore("a question on a ping's stream is answered", async (lab, start) => {
  const { server, session } = await withRoots(lab, start, [reply(rootsOf('batch'))]);
  let ping;
  loseSessions(server, (exchange) => {
    if (exchange.method === 'GET') return exchange.reply(405);
    if (isAnswer(exchange)) {
      ping.event({ jsonrpc: '2.0', id: ping.message.id, result: {} });
      return exchange.reply(202);
    }
    if (exchange.rpc !== 'ping' || ping) return exchange.normal();
    ping = exchange;
    exchange.stream();
    return exchange.event(QUESTION);
  });
  await session.whoami();
  assert.deepEqual(answers(server), [rootsOf('batch')]);
});

onOneStore(
  'a server that asks only in its tools gets the call, and asks the client',
  async (lab, start) => {
    const server = await lab.typescript();
    let name = 'first';
    const peer = await connect(await start({ servers: [server] }), {
      clientOptions: { capabilities: { roots: {} } },
      setup: (client) => client.setRequestHandler(ListRootsRequestSchema, () => rootsOf(name)),
    });
    await peer.call('roots');
    name = 'second';
    await server.control('forget');
    assert.deepEqual((await peer.call('roots')).answer, rootsOf('second'));
  },
);

onOneStore(
  'the newest roots are given, even if the old server never got them',
  async (lab, start) => {
    const { server, session } = await withRoots(lab, start);
    loseSessions(server, asking());
    await session.post(reply(rootsOf('b')));
    assert.deepEqual(answers(server), [rootsOf('b')]);
  },
);

onOneStore('roots that come with a refused token are not kept', async (lab, start) => {
  const { server, session } = await withRoots(lab, start);
  server.handler = (exchange) => exchange.reply(401);
  assert.equal((await session.post(reply(rootsOf('b')), { token: 'expired' })).status, 401);
  loseSessions(server, asking());
  await session.post(reply(rootsOf('c')), { token: 'expired' });
  await session.whoami();
  assert.deepEqual(answers(server), [rootsOf('a')]);
});

onOneStore(
  'roots that changed unseen are asked for once the client listens',
  async (lab, start) => {
    const { server, session } = await withRoots(lab, start);
    await session.post(CHANGED);
    loseSessions(server, asking());
    const { session: backendId } = await session.whoami();
    await session.listen();
    await waitFor(() => received(server, CHANGED.method).some((x) => x.session === backendId));
  },
);

onOneStore('roots too large to keep bar only a server that asks for them', async (lab, start) => {
  const { server, session } = await withRoots(lab, start, reply(rootsOf('a'.repeat(100_000))));
  loseSessions(server, asking());
  await assertNotFound(await session.call('whoami'), 'not_recoverable');
  assert.deepEqual([answers(server), received(server, 'tools/call').length], [[], 1]);

  loseSessions(server);
  await untilServed(session);
});

onOneStore('the one GET that a server allows is left to the client', async (lab, start) => {
  const { server, session } = await withRoots(lab, start);
  loseSessions(server, (exchange) => {
    exchange.res.setHeader('Server', 'Kestrel');
    exchange.normal();
  });
  await session.whoami();
  assert.equal(server.requests.filter(({ method }) => method === 'GET').length, 0);
});
