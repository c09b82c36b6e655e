// Which balancers may stand beside mcp_affinity, and the warning for a spare in error_page.
import { spawnSync } from 'node:child_process';
import { assert, initialize, nginxAtLeast, test } from '../lib/harness.js';
import { nginxBinary, nginxEnv } from '../lib/nginx-conf.js';

const MODULES = '/usr/lib/nginx/modules';

/** The `main` that loads Debian's modules, and whether the nginx under test refuses it. */
function needsModules(...names) {
  const main = names.map((name) => `load_module ${MODULES}/${name}_module.so;`).join(' ');
  const args = ['-t', '-e', 'stderr', '-c', '/dev/null', '-g', main];
  const { stderr } = spawnSync(nginxBinary, args, { env: { ...process.env, ...nginxEnv } });
  return { main, skip: !String(stderr).includes('no "events" section') && `cannot load ${names}` };
}

const check = (lab, block, main) =>
  lab.checkConfig({
    main,
    config: (edge) => `upstream workers { server 127.0.0.1:9; ${block} }
      server { ${edge.listen} location /mcp { mcp workers; proxy_pass http://workers; } }`,
  });

for (const [balancer, { main, skip }] of Object.entries({
  'fair;': needsModules('ngx_http_upstream_fair'),
  'balancer_by_lua_block { return }': needsModules('ndk_http', 'ngx_http_lua'),
})) {
  test(`refuses "${balancer}" wherever it stands`, { skip }, async (lab) => {
    for (const block of [
      `${balancer} mcp_affinity;`,
      `${balancer} mcp_affinity; keepalive 8;`,
      `mcp_affinity; ${balancer}`,
      `mcp_affinity; ${balancer} keepalive 8;`,
      `least_conn; mcp_affinity; keepalive 8; ${balancer}`,
    ]) {
      const { ok, output } = await check(lab, block, main);
      assert.equal(ok, false, block);
      assert.match(
        output,
        /"workers" has a third-party balancing method.* in \S+\.conf:\d+/,
        block,
      );
    }
  });
}

const fair = needsModules('ngx_http_upstream_fair');

test('another upstream may have a third-party balancer', { skip: fair.skip }, async (lab) => {
  const http = 'upstream other { fair; server 127.0.0.1:9; }';
  const { ok, output } = await lab.checkConfig({ servers: ['127.0.0.1:9'], main: fair.main, http });
  assert.ok(ok, output);
});

async function assertAccepted(lab, balancers) {
  for (const balancer of balancers) {
    for (const rest of ['', 'keepalive 8;', 'zone z 256k;']) {
      const { ok, output } = await check(lab, `${balancer} mcp_affinity; ${rest}`);
      assert.ok(ok && !output.includes('[warn]'), `${balancer} ${rest}\n${output}`);
    }
  }
}

test("accepts each of nginx's own methods", (lab) =>
  assertAccepted(lab, [
    '',
    'hash $uri;',
    'hash $uri consistent;',
    'ip_hash;',
    'least_conn;',
    'random;',
    'random two least_conn;',
    ...(nginxAtLeast('1.31.0') ? ['least_time header;', 'least_time last_byte inflight;'] : []),
  ]));

const PAGES = `location @spare { proxy_pass http://127.0.0.1:9; }
  location @sorry { mcp_error "Try again"; }
  location = /sorry { mcp_error "Try again"; }`;

const checkPages = (lab, { server = '', location = '' }) =>
  lab.checkConfig({ servers: ['127.0.0.1:9'], server: `${server} ${PAGES}`, location });

test('warns once of an error_page that would serve in place of a server', async (lab) => {
  for (const parts of [
    { location: 'error_page 502 = @spare;' },
    { location: 'error_page 504 @spare;' },
    { location: 'error_page 502 504 = /spare; if ($arg_a) { set $a 1; }' },
    { location: 'error_page 502 http://127.0.0.1:9/mcp;' },
    { location: 'proxy_intercept_errors on; error_page 503 = @spare;' },
    { server: 'error_page 502 = @spare;' },
  ]) {
    const { ok, output } = await checkPages(lab, parts);
    const warnings = output.match(/\[warn\].*/g) ?? [];
    assert.ok(ok && warnings.length === 1, `${JSON.stringify(parts)}\n${output}`);
    assert.match(warnings[0], /"error_page 50\d .*"\/mcp".*"backup".* in \S+\.conf:\d+/);
  }
});

test('does not warn of an error_page that words an error, or is for a refusal', async (lab) => {
  for (const parts of [
    { server: 'error_page 500 502 503 504 /50x.html;' },
    { location: 'error_page 401 403 413 429 503 = @spare;' },
    { location: 'error_page 429 502 = @sorry; error_page 504 = /sorry;' },
    { location: 'proxy_intercept_errors on; error_page 401 = @spare; error_page 503 = @sorry;' },
    { server: 'location /other { proxy_pass http://workers; error_page 502 = @spare; }' },
  ]) {
    const { ok, output } = await checkPages(lab, parts);
    assert.ok(ok && !output.includes('[warn]'), `${JSON.stringify(parts)}\n${output}`);
  }
});

test('the "backup" that the warning names takes a new session', async (lab) => {
  const [lost, spare] = [await lab.scripted(), await lab.scripted()];
  await lost.kill();
  const edge = await lab.edge({ servers: [lost, `${spare.address} backup`] });
  assert.equal((await (await initialize(edge)).whoami()).server, spare.name);
});
