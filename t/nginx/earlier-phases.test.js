// The outcome of a request that nginx answers before the module routes it.
import { assert, request, rpc, test } from '../lib/harness.js';
import { gauges, METRICS } from '../lib/prometheus.js';

const auth = (status) => `auth_request /auth/${status};`;

const CASES = [
  [auth(401), 401, 'nginx_refused'],
  [auth(403), 403, 'nginx_refused'],
  [auth(502), 500, 'nginx_failed'],
  [`${auth(401)} error_page 401 = @login;`, 302, 'nginx_refused'],
  [`${auth(502)} error_page 500 /blank;`, 500, 'nginx_failed'],
  [`${auth(502)} post_action /blank;`, 500, 'nginx_failed'],
  ['deny all;', 403, 'nginx_refused'],
  ['return 404;', 404, 'nginx_refused'],
  ['return 503;', 503, 'nginx_failed'],
  ['limit_req zone=once;', 503, 'nginx_refused'],
  ['return 204;', 204, ''],
  ['rewrite ^ /auth/502 last;', 502, ''],
  ['try_files /none /auth/502;', 502, ''],
];

for (const inspect of ['off', 'on']) {
  test(`what nginx answers itself is not counted as served (mcp_inspect ${inspect})`, async (lab) => {
    const backend = await lab.scripted();
    const locations = CASES.map(
      ([text], i) =>
        `location = /${i} { mcp workers; mcp_inspect ${inspect}; ${text} proxy_pass http://workers; }`,
    );
    const edge = await lab.edge({
      servers: [backend],
      http: 'limit_req_zone $server_port zone=once:1m rate=1r/m;',
      location: 'limit_req zone=once;',
      server: `${METRICS} ${locations.join('\n')}
        ${[401, 403, 502].map((status) => `location = /auth/${status} { return ${status}; }`).join('\n')}
        location = /blank { return 200 ok; }
        location @login { return 302 /login; }`,
    });
    await (await request(edge, { body: rpc('ping') })).logged();

    for (const [i, [text, status, outcome]] of CASES.entries()) {
      const answer = await request(edge, { path: `/${i}`, body: rpc('ping') });
      assert.deepEqual(
        [answer.status, (await answer.logged()).mcp_outcome],
        [status, outcome],
        text,
      );
    }

    const value = await gauges(edge);
    for (const outcome of ['nginx_refused', 'nginx_failed']) {
      const expected = CASES.filter((row) => row[2] === outcome).length;
      assert.equal(value('requests_total', { outcome }), expected);
    }
    assert.equal(value('requests_total', { outcome: 'passed' }), 1);
    assert.equal(backend.requests.length, 1);
  });
}
