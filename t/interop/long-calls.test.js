// Every client with a tool that outlasts a proxy's patience, and with the end of a cancelled call.
import http from 'node:http';
import { assert, notification, proxyPass, Session, test, waitFor } from '../lib/harness.js';
import { CELLS, PEERS } from './matrix.js';
import { PeerClient } from './peers.js';

const SILENCE = 2000;
const TOOL_TIME = 3 * SILENCE;
const PATIENCE = 120_000;
const CALL_PATIENCE = 45_000;

const SERVERS = {
  'TypeScript 2': { sdk: 2 },
  JSON: { json: true, sessionless: true, handler: { responseMode: 'json' } },
};

const speaks = (name, transport) =>
  CELLS.some((cell) => cell.client === name && cell.transport === transport);

const startClients = (lab) =>
  Promise.all(
    Object.entries(PEERS).map(async ([client, peer]) => ({
      client,
      program: await lab.start(PeerClient, `${peer}-client`, { peer }),
    })),
  );

/** Runs the action on every connection at once. Resolves to a line for each failure. */
async function failures(connections, action) {
  const attempt = (one) =>
    action(one).then(
      () => [],
      (error) => `${one.name}: ${error.message}`,
    );
  return (await Promise.all(connections.map(attempt))).flat();
}

/** Connects each client to each of the named sites, with each of the transports that it has. */
async function connectAll(clients, sites, transports) {
  const connections = clients.flatMap(({ client, program }) =>
    transports
      .filter((transport) => speaks(client, transport))
      .flatMap((transport) =>
        sites.map(({ title, url }) => {
          const name = `${client}, ${transport}, ${title}`;
          return {
            name,
            connect: () => program.command({ op: 'connect', name, url, transport }, PATIENCE),
            call: (tool, limit = CALL_PATIENCE) =>
              program.command({ op: 'call', name, tool }, limit),
          };
        }),
      ),
  );
  assert.deepEqual(await failures(connections, (one) => one.connect()), []);
  return connections;
}

/** No peer can cancel, so a relay before the server cancels `block` in its client's name. */
async function cancellingSite(lab, json) {
  const server = await lab.typescript({ json });

  const relay = await lab.scripted(async (x) => {
    const tool = x.rpc === 'tools/call' && x.message.params.name;
    const { method, headers } = x;
    const onward = http.request(server.url, { method, headers, agent: false }, (res) => {
      x.res.writeHead(res.statusCode, res.headers).flushHeaders();
      res.on('error', () => x.res.destroy()).pipe(x.res);
    });
    onward.on('error', () => x.res.destroy()).end(x.body);
    x.res.on('close', () => onward.destroy());

    if (tool === 'block') {
      await waitFor(() => server.ledger.calls({ tool, session: x.session }).length, tool, PATIENCE);
      const session = new Session(edge, { id: headers['x-session'] });
      await session.post(notification('notifications/cancelled', { requestId: x.message.id }));
    }
  });

  const edge = await lab.edge({ servers: [relay] });
  const location = 'proxy_set_header X-Session $http_mcp_session_id;';
  const { url } = await lab.edge({ servers: [edge], plain: true, location });
  return { title: `cancelled in ${json ? 'JSON' : 'a stream'}`, url, edge };
}

async function outliveCancelledCalls(lab, clients) {
  const sites = await Promise.all([true, false].map((json) => cancellingSite(lab, json)));
  const connections = await connectAll(clients, sites, ['sessions']);

  const failed = await failures(connections, async ({ call }) => {
    await assert.rejects(call('block'), /cancelled/i);
    assert.ok(JSON.parse((await call('whoami')).text).session);
  });
  assert.deepEqual(failed, []);

  const ended = () => sites.flatMap(({ edge }) => edge.accessLog({ mcp_outcome: 'cancelled' }));
  await waitFor(() => ended().length === connections.length, 'each cancelled call in the log');
}

/** Connections through a proxy that cuts silence, and an edge behind that. */
async function behindProxy(lab, clients, servers, plain) {
  const sites = await Promise.all(
    servers.map(async ([title, server]) => {
      const location = plain ? '' : 'mcp_heartbeat 200ms;';
      const behind = await lab.edge({ servers: [server], plain, location });
      const edge = await lab.edge({
        servers: [behind],
        plain: true,
        server: 'keepalive_timeout 0;',
      });
      return { title: plain ? `${title}, control` : title, url: edge.url, edge };
    }),
  );
  const connections = await connectAll(clients, sites, ['sessions', 'sessionless']);

  // Only now, since a busy machine may be slow to answer an initialize, which gets no heartbeat.
  const pass = `${proxyPass()} proxy_read_timeout ${SILENCE}ms;`;
  await Promise.all(sites.map(({ edge }) => edge.reload({ pass })));

  const cuts = () => sites.flatMap(({ edge }) => edge.errorLog(/upstream timed out.*"POST /));
  return { connections, cuts };
}

async function completeSlowCalls(lab, clients) {
  const servers = await Promise.all(
    Object.entries(SERVERS).map(async ([title, options]) => [
      title,
      await lab.typescript({ ...options, ms: TOOL_TIME }),
    ]),
  );
  const module = await behindProxy(lab, clients, servers, false);
  const control = await behindProxy(lab, clients, servers, true);

  const completes = async ({ call }) => assert.ok(JSON.parse((await call('sleep')).text).server);
  assert.deepEqual(await failures(module.connections, completes), []);
  assert.deepEqual(module.cuts(), []);

  // Last, since a failed call can end a whole client. Some wait for ever once their stream is cut.
  const fails = ({ call }) => assert.rejects(call('sleep', TOOL_TIME + SILENCE));
  assert.deepEqual(await failures(control.connections, fails), []);
  await waitFor(() => control.cuts().length >= control.connections.length, 'each call to be cut');
}

// One test, since the clients take longer to start than to do either.
test('each client outlives a cancelled call, and completes a slow one', async (lab) => {
  const clients = await startClients(lab);
  lab.closeFirst(() => Promise.all(clients.map(({ program }) => program.kill())));
  await outliveCancelledCalls(lab, clients);
  await completeSlowCalls(lab, clients);
});
