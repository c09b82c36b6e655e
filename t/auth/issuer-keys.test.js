// mcp_auth_key_request: rotation, outages, and what the issuer sees.
import http from 'node:http';
import { describe } from 'node:test';
import { AUTH, Key, jwks, keyRequest } from '../lib/auth.js';
import { assert, initializeRequest, open, request, test, times, waitFor } from '../lib/harness.js';
import { METRICS, scrape } from '../lib/prometheus.js';

const [first, second] = [new Key('first'), new Key('second')];

const serve =
  (...keys) =>
  (exchange) =>
    exchange.reply(200, jwks(...keys));

async function start(lab, handler, { server = '', ...options } = {}) {
  const issuer = await lab.scripted(handler);
  const edge = await lab.edge({
    auth: true,
    workers: 2,
    servers: [await lab.scripted()],
    server: `${keyRequest(issuer)} ${METRICS} ${server}`,
    location: `${AUTH};`,
    ...options,
  });
  const send = (token, more) => request(edge, { body: initializeRequest(), token, ...more });
  const status = async (...args) => (await send(...args)).status;
  const accepted = (token) => waitFor(async () => (await status(token)) === 200, 'a 200');
  const metric = async (...args) => (await scrape(edge)).value(...args);
  return { issuer, edge, send, status, accepted, metric };
}

describe('keys from the issuer', { concurrency: true }, () => {
  test('a new key is fetched for its first token, and a withdrawn one stops working', async (lab) => {
    const { issuer, status, accepted } = await start(lab, serve(first));
    const [old, fresh] = [first.token(), second.token()];
    const everywhere = async (token) => [
      ...new Set(await times(12, (i) => status(token, { http2: i % 2 }), 12)),
    ];

    await accepted(old);
    assert.deepEqual(await everywhere(old), [200]);

    issuer.handler = serve(second);
    assert.deepEqual(await everywhere(fresh), [200]);
    assert.deepEqual(await everywhere(old), [401]);
  });

  test('a body that is refused waits for the verdict on its token', async (lab) => {
    const location = `${AUTH}; mcp_inspect on;`;
    const { issuer, status, accepted } = await start(lab, serve(first), { location });
    await accepted(first.token());

    issuer.handler = serve(second);
    const tokens = [second.token(), second.token({}, { kid: 'none' })];
    const statuses = await Promise.all(tokens.map((token) => status(token, { body: '[]' })));
    assert.deepEqual(statuses, [400, 401]);
  });

  test('unknown keys cause few fetches, which have nothing of the client', async (lab) => {
    const padding = { kty: 'RSA', x5c: ['x'.repeat(100_000)] };
    const { issuer, status, accepted } = await start(lab, serve(padding, first), {
      server: 'if ($http_x_request_tag = "") { return 421; }',
    });
    await accepted(first.token());

    const began = Date.now();
    const before = issuer.requests.length;
    const headers = { cookie: 'a=b', 'accept-encoding': 'gzip', 'if-none-match': '*' };
    const unknown = (i) => status(second.token({}, { kid: `k${i}` }), { headers, path: '?a=b' });
    assert.deepEqual([...new Set(await times(40, unknown, 40))], [401]);

    const fetches = issuer.requests.length - before;
    assert.ok(fetches >= 1 && fetches <= (Date.now() - began) / 2000 + 2, `${fetches} fetches`);
    for (const { method, url, headers: sent } of issuer.requests) {
      const names = Object.keys(sent).filter((name) => name !== 'connection');
      assert.deepEqual([method, url, names], ['GET', '/keys', ['host']]);
    }
  });

  for (const [fault, handler] of Object.entries({
    'an error': (exchange) => exchange.reply(500, jwks(second)),
    'a page': (exchange) => exchange.reply(200, '<html>'),
    'half an answer': (exchange) => exchange.res.write('{"keys":[', () => exchange.drop()),
    'too much': serve(second, { x5c: ['x'.repeat(200_000)] }),
  })) {
    test(`the last keys outlive ${fault} from the issuer`, async (lab) => {
      const { issuer, edge, status, accepted, metric } = await start(lab, serve(first));
      await accepted(first.token());

      issuer.handler = handler;
      assert.equal(await status(second.token()), 401);
      await edge.waitForLog(/got no JWKS of ".*" from "\/jwks", and keeps 1 keys/);
      assert.equal(await status(first.token({ jti: 1 })), 200);
      assert.ok((await metric('auth_key_fetches_total', { result: 'failed' })) >= 1);
    });
  }

  test('they outlive a reload and a crash while the issuer is down', async (lab) => {
    const { issuer, edge, status, accepted } = await start(lab, serve(first), { workers: 1 });
    await accepted(first.token());
    await issuer.kill();

    await edge.reload();
    assert.equal(await status(first.token()), 200);
    await edge.killWorker();
    assert.equal(await status(first.token()), 200);
  });

  test('a reload fetches them, and an empty set withdraws all', async (lab) => {
    const { issuer, edge, status, accepted } = await start(lab, serve(first));
    const token = first.token();
    await accepted(token);

    issuer.handler = serve();
    await edge.reload();
    await edge.waitForLog('has 0 usable keys');
    assert.equal(await status(token), 503);
  });

  test('with no keys the answer is 503, until the issuer is there', async (lab) => {
    const down = (exchange) => exchange.reply(503);
    const { issuer, send, status, accepted, metric } = await start(lab, down);

    const { status: code, headers } = await send(first.token());
    assert.deepEqual(
      [code, headers['retry-after'], headers['www-authenticate']],
      [503, '2', undefined],
    );
    assert.equal(await status(), 401);
    assert.equal(await metric('auth_keys'), 0);
    assert.equal(await metric('auth_refusals_total', { cause: 'no_keys' }), 1);

    issuer.handler = serve(first);
    await accepted(first.token());
    assert.equal(await metric('auth_keys'), 1);
  });

  test('an issuer that hangs delays no known key, and is given up', async (lab) => {
    const { issuer, edge, status, accepted } = await start(lab, serve(first));
    await accepted(first.token());

    const hung = [];
    issuer.handler = (exchange) => hung.push(exchange);
    const waiting = status(second.token());
    await waitFor(() => hung.length, 'the fetch');
    assert.equal(await status(first.token({ jti: 1 })), 200);
    assert.equal(await waiting, 401);

    await waitFor(() => hung[0].closed, 'the end of the fetch', 60_000);
    await edge.waitForLog('got no JWKS');
  });

  test('a fetch holds up no stop', async (lab) => {
    const { issuer, edge } = await start(lab, () => {});
    await waitFor(() => issuer.requests.length, 'the fetch');
    assert.ok(await edge.stop());
  });

  test('clients that leave while they wait do not end the fetch', async (lab) => {
    const { issuer, edge, status, accepted } = await start(lab, serve(first));
    await accepted(first.token());

    const held = [];
    issuer.handler = (exchange) => held.push(exchange);
    const agent = new http.Agent();
    const left = open(edge, { token: second.token(), agent }).catch(() => {});
    await waitFor(() => held.length, 'the fetch');
    agent.destroy();
    await left;

    serve(first, second)(held[0]);
    await edge.waitForLog('has 2 usable keys');
    assert.equal(await status(second.token()), 200);
  });

  test('the keys may come over TLS, from a name that is checked', async (lab) => {
    const tls = lab.certificate();
    const issuer = await lab.scripted(serve(first), { tls });
    const server = (name) => `mcp_auth_key_request /jwks;
      location = /jwks {
        internal;
        proxy_pass https://${issuer.address}/keys;
        proxy_ssl_verify on; proxy_ssl_name ${name}; proxy_ssl_trusted_certificate ${tls.ca};
      }`;
    const edge = await lab.edge({
      auth: true,
      config: ({ listen }) => `server { ${listen} ${AUTH}; ${server('wrong')} }`,
    });
    await edge.waitForLog('got no JWKS');

    await edge.reload({
      config: ({ listen }) => `server { ${listen} ${AUTH}; ${server('localhost')} }`,
    });
    await edge.waitForLog('has 1 usable keys');
    assert.equal((await request(edge, { token: first.token() })).status, 404);
  });
});
