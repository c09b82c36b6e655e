// What the default probe of mcp_health_check sends, and where.
import { serverStatus } from '../lib/admin.js';
import { sessionless } from '../lib/generations.js';
import {
  assert,
  initialize,
  initializeRequest,
  proxyPass,
  request,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { observed, untilStatus } from '../lib/outages.js';

const CHECK = 'mcp_health_check interval=100ms timeout=30s fails=2;';
const UUID = /^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$/;

const isProbe = ({ headers }) => headers['user-agent'] === 'nginx mcp_health_check';
const probes = (server) => server.requests.filter(isProbe);

function moreProbes(server, count) {
  const wanted = probes(server).length + count;
  return waitFor(() => probes(server).length >= wanted, `${count} more probes`);
}

const atMcp = (x) => (x.url === '/mcp' ? x.normal() : x.reply(404));

const PREFIXED = `location /a/ { mcp workers; ${CHECK} ${proxyPass('http://workers/')} }`;

test('a server that parses ids strictly stays healthy', async (lab) => {
  const server = await lab.scripted((x) =>
    x.reply(UUID.test(x.session) && Number.isInteger(x.message.id) ? 404 : 500),
  );
  const edge = await lab.edge(observed({ servers: [server], location: CHECK }));
  await moreProbes(server, 4);
  assert.equal((await serverStatus(edge, server)).health, 'up');
});

for (const [name, [server, path]] of Object.entries({
  'a prefix': [PREFIXED, '/a/mcp'],
  'the root': [`location / { mcp workers; ${CHECK} proxy_pass http://workers; }`, '/mcp'],
  'a regular expression': [
    `location ~ ^/b(/.*) { mcp workers; ${CHECK} proxy_pass http://workers$1; }`,
    '/b/mcp',
  ],
  'a rewrite': [
    `location /c { rewrite ^ /mcp break; mcp workers; ${CHECK} proxy_pass http://workers; }`,
    '/c',
  ],
})) {
  test(`under ${name}, it goes where clients are served`, async (lab) => {
    const servers = await times(2, () => lab.scripted(atMcp));
    const config = (edge) => `
      upstream workers { ${servers.map(({ address }) => `server ${address};`).join(' ')} mcp_affinity; }
      server { ${edge.listen} location /admin { mcp_admin; } ${server} }`;
    const edge = await lab.edge({ config, workers: 2 });
    await initialize(edge, { path });
    await request(edge, { path: `${path}/wrong`, body: initializeRequest() });

    servers[0].handler = (x) => x.reply(x.url === '/mcp' ? 500 : 404);
    await untilStatus(edge, servers[0], { health: 'unhealthy' });
    await edge.reload();
    await moreProbes(servers[0], 3);
    assert.equal((await serverStatus(edge, servers[0])).health, 'unhealthy');
    assert.equal((await serverStatus(edge, servers[1])).health, 'up');

    servers[0].handler = atMcp;
    await untilStatus(edge, servers[0], { health: 'up' });
  });
}

test('a sessionless call shows it the endpoint too, without its query', async (lab) => {
  const server = await lab.scripted();
  const edge = await lab.edge({ servers: [server], server: PREFIXED });
  await request(edge, sessionless('tools/list', {}, { path: '/a/mcp?key=secret' }));
  await waitFor(() => probes(server).at(-1)?.url === '/mcp', 'a probe of /mcp');
});

test("one client's path that fails on every server shuts nobody out", async (lab) => {
  const handler = (x) => (isProbe(x) && x.url === '/odd' ? x.reply(500) : x.normal());
  const servers = await times(2, () => lab.scripted(handler));
  const check = PREFIXED.replace('fails=2', 'fails=3');
  const edge = await lab.edge({ servers, server: check });
  const failed = (server) => probes(server).filter(({ url }) => url === '/odd').length;

  await waitFor(async () => {
    await initialize(edge, { path: '/a/odd' });
    return servers.every((server) => failed(server) >= 6);
  }, 'probes of that path');
  await waitFor(() => servers.every((server) => probes(server).at(-1).url === '/'), 'probes of /');
  await initialize(edge, { path: '/a/mcp' });
});
