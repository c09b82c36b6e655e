// The image that the Dockerfile builds.
import { api, upstreamStatus } from '../lib/admin.js';
import { ISSUER, jwks, Key, RESOURCE } from '../lib/auth.js';
import { nameServer } from '../lib/dns.js';
import {
  assert,
  eventually,
  freePort,
  initialize,
  request,
  test,
  times,
  waitFor,
} from '../lib/harness.js';
import { officialUsers, survive } from '../lib/notice.js';
import { losses } from '../lib/production.js';
import { scrape } from '../lib/prometheus.js';
import { parseJson } from '../lib/client.js';
import { readText, repoPath } from '../lib/util.js';
import { Container, image, variables } from './container.js';

const healthCheck = (edge) => edge.exec('sh', '-c', image.Healthcheck.Test[1]);

async function site(lab, redisOptions) {
  const port = await freePort();
  const servers = await times(2, (i) => lab.typescript({ host: `127.0.0.${i + 2}`, port }));
  const dns = await nameServer(
    lab,
    servers.map(({ host }) => host),
  );
  return { servers, env: variables(dns, port, await lab.redis(redisOptions)) };
}

test('from its variables alone, it routes and recovers the sessions of real clients', async (lab) => {
  const { servers, env } = await site(lab);
  const edges = await times(2, () =>
    lab.start(Container, 'edge', { env: { ...env, MCP_RECOVER: 'on' } }),
  );
  await Promise.all(edges.map((edge) => edge.waitForLog('mcp store "workers" is up')));

  const loads = ['typescript', 'python'].map((sdk) =>
    lab.load(edges, { sdk, sessions: 4, hold: 'idle' }),
  );
  await Promise.all(loads.map((load) => load.ready()));
  await Promise.all(servers.map((server) => server.restart()));
  for (const load of loads) {
    const { failures, succeeded } = await load.finish();
    assert.deepEqual([failures, succeeded.length], [[], 16]);
  }

  const entries = () => edges.flatMap((edge) => edge.errorLog(/^\{/)).map(parseJson);
  await waitFor(() => entries().some(({ outcome }) => outcome === 'recovered'));
  assert.ok(entries().some(({ tool, result }) => tool === 'whoami' && result === 'ok'));
});

async function startUsers(lab, files) {
  const { servers, env } = await site(lab);
  const edges = await times(2, () => lab.start(Container, 'edge', { env, files }));
  await Promise.all(edges.map((edge) => edge.waitForLog('mcp store "workers" is up')));
  edges[0].admin = edges[0].private;
  await eventually(async () => (await upstreamStatus(edges[0].admin)).servers.length, 2);
  return { servers, edges, users: await officialUsers(lab, edges) };
}

test('by default, no call runs on state that a deploy or a kill has lost', async (lab) => {
  const site = await startUsers(lab);
  await survive(site.users, site.servers, () => losses.deploy(site));
  await survive(site.users, site.servers, () => losses.kill(site));
});

test('nor on state that an idle timeout has lost', async (lab) => {
  const conf = readText(repoPath('docker/nginx.conf'));
  const site = await startUsers(lab, {
    'nginx.conf': conf.replace('http {', 'http { mcp_idle_timeout 5s ignore_streams;'),
  });
  await survive(site.users, site.servers, () => losses.idle(site));
});

test('it is not root, has its private port, and finishes a call when it is stopped', async (lab) => {
  const { servers, env } = await site(lab, { password: 'sesame' });
  const pasted = {
    ...env,
    MCP_UPSTREAM_HOST: '"workers.test" \r',
    MCP_REDIS_PASSWORD_FILE: '/tmp/password',
  };
  const edge = await lab.start(Container, 'edge', { env: pasted, files: { password: 'sesame\n' } });
  await edge.waitForLog('mcp store "workers" is up');

  assert.match(readText(`/proc/${edge.process.pid}/status`), /^Uid:\s+101\s/m);
  assert.match(readText(`/proc/${edge.process.pid}/mounts`), /^\S+ \/ \S+ ro,/m);
  assert.equal((await request(edge.private, { path: '/healthz' })).status, 200);
  assert.equal(healthCheck(edge), 'ok\n');
  assert.ok((await scrape(edge.private)).value('zone_capacity_bytes') > 0);
  assert.equal((await api(edge.private, 'status')).write, true);
  assert.equal(
    (await request(edge.private, { path: '/admin', localAddress: '127.0.0.5' })).status,
    403,
  );

  const running = (await initialize(edge)).call('block');
  await waitFor(() => servers.some(({ ledger }) => ledger.calls().length));
  edge.process.signal(image.StopSignal);
  await edge.silent();
  servers.forEach((server) => server.release());
  assert.ok((await running).value.server);
  assert.equal(await edge.process.exited, 0);
  assert.deepEqual(edge.errorLog(/\[(warn|crit)\](?!.* store "workers" is up$)/), []);
});

test('with MCP_AUTH_*, it requires tokens and names their user', async (lab) => {
  const { servers, env: own } = await site(lab);
  const key = new Key('ec');
  const issuer = await lab.scripted((exchange) => exchange.reply(200, jwks(key)));
  const env = {
    ...own,
    MCP_AUTH_ISSUER: `"${ISSUER}"\r`,
    MCP_AUTH_RESOURCE: RESOURCE,
    MCP_AUTH_JWKS_URL: `http://${issuer.address}/keys?p=1`,
    MCP_AUTH_AUDIENCE: 'api://app',
    MCP_AUTH_SCOPE: 'read write',
  };
  const edge = await lab.start(Container, 'edge', { env });
  await edge.waitForLog('mcp auth has 1 usable keys');
  assert.equal(issuer.requests[0].url, '/keys?p=1');

  const token = (claims) => key.token({ aud: 'api://app', scope: 'read write', ...claims });
  const session = await initialize(edge, { token: token(), headers: { 'x-user': 'root' } });
  const status = async (token) => (await session.call('whoami', {}, { token })).status;
  assert.equal(await status(undefined), 401);
  assert.equal(await status(token({ scope: 'read' })), 403);
  assert.equal(await status(token({ sub: 'bob' })), 404);

  const seen = servers.flatMap(({ ledger }) => ledger.requests({ rpc: 'initialize' }));
  assert.ok(seen.some(({ headers }) => headers['x-user'] === 'ann'));
  assert.ok(!seen.some(({ headers }) => headers['x-user'] === 'root'));
  const metadata = await request(edge, { path: '/.well-known/oauth-protected-resource/mcp' });
  assert.deepEqual(JSON.parse(metadata.text).authorization_servers, [ISSUER]);

  await assert.rejects(
    lab.start(Container, 'edge', { env: { ...env, MCP_AUTH_ISSUER: undefined } }),
    /MCP_AUTH_ISSUER is not set/,
  );
});

test('it forwards the header of any parameter, and no other with such a name', async (lab) => {
  const { servers, env } = await site(lab);
  const edge = await lab.start(Container, 'edge', { env });
  const headers = { 'mcp-param-tenant_id': '1', 'mcp-param-a.b': '2', x_forwarded_for: '3' };
  await (await initialize(edge)).call('whoami', {}, { headers });

  const [seen] = servers.flatMap(({ ledger }) => ledger.requests({ rpc: 'tools/call' }));
  assert.deepEqual(
    Object.keys(headers).map((name) => seen.headers[name]),
    ['1', '2', undefined],
  );
});

test('its ports, its admin and its health check work over IPv6', async (lab) => {
  const good = variables({ address: '[::1]:53' }, 9001, { address: '[::1]:6379' });
  for (const [before, hosts] of [
    ['', ['127.0.0.1', '[::1]']],
    ['[::]:', ['[::1]']],
  ]) {
    const env = { ...good, MCP_LISTEN: `${before}8080`, MCP_PRIVATE_LISTEN: `"${before}8081"\r` };
    const edge = await lab.start(Container, 'edge', { env, isolated: true });
    const curl = (...args) => edge.exec('curl', '-gsS', ...args);

    assert.equal(healthCheck(edge), 'ok\n');
    for (const host of hosts) {
      assert.equal(JSON.parse(curl(`http://${host}:8081/admin?api=status`)).write, true);
      assert.match(curl('-H', 'Mcp-Session-Id: x', `http://${host}:8080/mcp`), /id_malformed/);
    }
  }
});

test('a server with an address of each family counts once', async (lab) => {
  const port = await freePort();
  await Promise.all(['127.0.0.2', '::1'].map((host) => lab.typescript({ host, port })));
  const dns = await nameServer(lab, ['127.0.0.2', '0:0:0:0:0:0:0:1']);
  const good = variables(dns, port, await lab.redis());

  for (const [family, host] of [
    ['', '127.0.0.2'],
    ['ipv6=off', '127.0.0.2'],
    ['ipv4=off', '[::1]'],
  ]) {
    const env = { ...good, MCP_RESOLVER: `${dns.address} ${family}` };
    const edge = await lab.start(Container, 'edge', { env });
    const listed = async () =>
      (await upstreamStatus(edge.private)).servers.map(({ server }) => server);
    await eventually(listed, [`${host}:${port}`]);
    await edge.stop();
  }
});

test('a missing or wrong variable stops it, with a message that names it', async (lab) => {
  const good = variables({ address: '127.0.0.1:1' }, 9001, { address: '127.0.0.1:1' });
  const wrong = {
    MCP_UPSTREAM_HOST: [undefined, 'http://workers', 'a;b'],
    MCP_UPSTREAM_PORT: [undefined, '65536', 'tcp://10.0.0.1:80'],
    MCP_REDIS_URL: [undefined, 'redis:6379', 'redis://:sesame@redis'],
    MCP_SECRET_FILE: [undefined, '/tmp/absent', '/tmp', '/tmp/short'],
    MCP_REDIS_PASSWORD_FILE: ['/tmp/absent'],
    MCP_RESOLVER: ['a;b', '127.0.0.1 ipv4=off ipv6=off'],
    MCP_LISTEN: ['http'],
    MCP_RECOVER: ['yes', 'on;'],
  };
  for (const [name, values] of Object.entries(wrong)) {
    for (const value of values) {
      const started = lab.start(Container, 'edge', {
        env: { ...good, [name]: value },
        files: { short: 'abc\n' },
      });
      await assert.rejects(
        started,
        ({ message }) =>
          message.includes('ended (1)') &&
          message.includes(`error: ${name} `) &&
          !message.includes('sesame'),
      );
    }
  }
});

test('a mounted nginx.conf needs no variable', async (lab) => {
  const server = await lab.typescript();
  const temporary = ['client_body', 'proxy', 'fastcgi', 'uwsgi', 'scgi'];
  const conf = (edge) => `load_module /usr/lib/nginx/modules/ngx_http_mcp_module.so;
    pid /tmp/nginx.pid; error_log stderr notice; worker_processes 2; events {}
    http {
      ${temporary.map((name) => `${name}_temp_path /tmp/${name};`).join(' ')} access_log off;
      upstream own { server ${server.address}; mcp_affinity; }
      server { listen ${edge.address}; location / { mcp own; proxy_pass http://own; include mcp_params; } }
    }`;
  const edge = await lab.start(Container, 'edge', { bare: true, files: { 'nginx.conf': conf } });
  assert.equal((await (await initialize(edge)).whoami()).server, server.name);
});
