// Which tokens mcp_auth accepts, and what it tells the client and the operator of the others.
import { createHmac } from 'node:crypto';
import { AUTH, ISSUER, Key, METADATA, RESOURCE } from '../lib/auth.js';
import { authEdge, challenge, encode, keyFile, now, passVariables } from '../lib/auth.js';
import { assert, initializeRequest, needsBuild, range, request } from '../lib/harness.js';
import { test, waitFor } from '../lib/harness.js';
import { METRICS, promtool, scrape } from '../lib/prometheus.js';
import { readText } from '../lib/util.js';

const key = new Key('ec');
const rsa = new Key('rsa', 'RS256');
const stranger = new Key('ec');

const send = (edge, token, options) =>
  request(edge, { body: initializeRequest(), token, ...options });
const status = async (...args) => (await send(...args)).status;

test('each RS, PS and ES algorithm verifies', async (lab) => {
  const keys = ['RS', 'PS', 'ES'].flatMap((family) =>
    [256, 384, 512].map(
      (size) => new Key(family + size, family + size, family === 'ES' ? {} : rsa),
    ),
  );
  const edge = await authEdge(lab, keys, { servers: [await lab.scripted()] });
  for (const each of keys) assert.equal(await status(edge, each.token()), 200, each.alg);
});

test('a token is accepted in each form that issuers and clients give it', async (lab) => {
  const bare = { ...rsa.jwk, alg: undefined, use: undefined, n: `${rsa.jwk.n}==` };
  const edge = await authEdge(lab, [key, bare], { servers: [await lab.scripted()] });

  for (const [claims, header] of [
    [{ aud: ['account', RESOURCE] }],
    [{ aud: 'HTTPS://MCP.Example.com/mcp' }],
    [{ exp: now() + 600.5 }],
    [{ exp: 1e300 }],
    [{ nbf: now() + 20, iat: now() + 20 }],
    [{ sub: 'auth0|Zoë' }],
    [{}, { kid: undefined }],
    ...[undefined, 'JWT', 'jwt', 'application/AT+JWT'].map((typ) => [{}, { typ }]),
  ]) {
    assert.equal(await status(edge, key.token(claims, header)), 200, JSON.stringify(claims));
  }
  assert.equal(await status(edge, rsa.token()), 200);
  assert.equal(await status(edge, key.token(), { http2: true }), 200);
  for (const scheme of ['bearer ', 'BEARER   ']) {
    const headers = { authorization: scheme + key.token() };
    assert.equal(await status(edge, undefined, { headers }), 200);
  }
});

function badTokens() {
  const [header, claims, signature] = key.token().split('.');
  const unsigned = (alg) => `${encode({ alg, kid: 'rsa' })}.${claims}`;
  const pem = rsa.pair.publicKey.export({ type: 'spki', format: 'pem' });
  const mac = createHmac('sha256', pem).update(unsigned('HS256')).digest('base64url');
  const rest = `"iss":"${ISSUER}","aud":"${RESOURCE}","exp":${now() + 600}`;
  const own = { alg: 'ES256', kid: 'ec' };

  return {
    opaque: ['2YotnFZFEjr1zCsicMWpAA', 'a.b', `${header}..iv.text.tag`],
    malformed: [
      '..',
      `A===.${claims}.${signature}`,
      `${header}.A===.${signature}`,
      `${header}.${claims}.A===`,
      `${header}.${claims}.${signature}=`,
      `${header}.${claims}.${signature} x`,
      key.sign(own, '[]'),
      key.sign(own, `{"sub":"ann","sub":"bob",${rest}}`),
      key.sign(own, `{"sub":"ann\\u0000x",${rest}}`),
      key.sign('{"alg":"none","alg":"ES256"}', `{"sub":"ann",${rest}}`),
      key.sign(own, '['.repeat(3000)),
    ],
    algorithm: [
      ...['none', 'None', undefined, 7].map((alg) => `${unsigned(alg)}.`),
      `${unsigned('HS256')}.${mac}`,
      key.token({}, { alg: 'es256' }),
      key.token({}, { alg: 'EdDSA' }),
    ],
    critical: [key.token({}, { crit: ['b64'], b64: false }), key.token({}, { crit: [] })],
    type: [
      key.token({}, { typ: 'logout+jwt' }),
      key.token({}, { typ: 1 }),
      key.token({ cnf: { jkt: 'x' } }),
    ],
    issuer: [undefined, `${ISSUER}/`, ISSUER.toUpperCase(), [ISSUER]].map((iss) =>
      key.token({ iss }),
    ),
    audience: [undefined, 'account', [], [[RESOURCE]], `${RESOURCE}2`, `${RESOURCE}/`]
      .concat('https://mcp.example.com', 'https://mcp.example.com/MCP')
      .map((aud) => key.token({ aud })),
    no_expiry: [undefined, null, `${now() + 600}`].map((exp) => key.token({ exp })),
    expired: [now(), 0, -1e300].map((exp) => key.token({ exp })),
    early: [now() + 3000, 'now'].map((nbf) => key.token({ nbf })),
    subject: [undefined, '', 7, 'ann\r\nX-Admin: 1', ' ann', 'ann '].map((sub) =>
      key.token({ sub }),
    ),
    unknown_key: [
      key.token({}, { kid: '../other' }),
      key.token({}, { kid: 'rsa' }),
      new Key('rsa', 'PS256', rsa).token(),
      stranger.token({}, { kid: undefined, jwk: stranger.jwk }),
    ],
    signature: [
      stranger.token(),
      stranger.token({}, { jwk: stranger.jwk }),
      `${header}.${key.token({ sub: 'bob' }).split('.')[1]}.${signature}`,
      `${header}.${claims}.`,
      `${header}.${claims}.${'A'.repeat(86)}`,
      rsa.token().slice(0, -4),
    ],
  };
}

test('a bad token gets 401, reaches no server, and is counted by its cause', async (lab) => {
  const server = await lab.scripted();
  const tls = lab.certificate();
  const edge = await authEdge(lab, [key, rsa], { servers: [server], server: METRICS, tls });
  const cases = badTokens();

  for (const [cause, tokens] of Object.entries(cases)) {
    for (const [i, token] of tokens.entries()) {
      const answer = await send(edge, token);
      assert.equal(answer.status, 401, `${cause} ${i}`);
      const { error, error_description: why, resource_metadata: url } = challenge(answer);
      assert.deepEqual([error, url], ['invalid_token', METADATA]);
      assert.ok(edge.errorLog('mcp auth refused').at(-1).includes(why));
      assert.equal((await scrape(edge)).value('auth_refusals_total', { cause }), i + 1, why);
    }
  }

  assert.equal(server.requests.length, 0);
  assert.match(challenge(await send(edge, cases.opaque[0])).error_description, /opaque/);
  assert.equal(edge.errorLog('another audience, it has: "account"').length, 1);
  const parts = Object.values(cases).flatMap((tokens) => tokens.flatMap((one) => one.split('.')));
  for (const part of parts.filter(({ length }) => length > 16))
    assert.deepEqual(
      edge.errorLog(part).filter((line) => !line.includes('[debug]')),
      [],
    );

  const { text, value } = await scrape(edge);
  assert.equal(value('auth_keys', { issuer: ISSUER }), 2);
  assert.deepEqual(promtool(['check', 'metrics'], text), { ok: true, output: '' });
});

test('a token cannot write a line of the log', async (lab) => {
  const edge = await authEdge(lab, [key], { servers: [await lab.scripted()] });
  await send(edge, key.token({ iss: `x\n[emerg${'y'.repeat(3000)}` }));
  assert.match(await edge.waitForLog('another issuer'), /it has: "x\\n\[emergy{190}, client/);
});

test('without a bearer token, the challenge has no error and ignores Host', async (lab) => {
  const server = await lab.scripted();
  const edge = await authEdge(lab, [key], { servers: [server], settings: 'scope=read,write' });

  for (const options of [
    {},
    { method: 'GET', body: undefined },
    { method: 'DELETE', body: undefined, headers: { 'mcp-session-id': 'x' } },
    { headers: { host: 'other.example', 'x-forwarded-host': 'other.example' } },
    { headers: { authorization: 'Basic YTpi' } },
    { headers: { authorization: 'Bearer' } },
    { path: `?access_token=${key.token({ scope: 'read write' })}` },
  ]) {
    const answer = await send(edge, undefined, options);
    assert.equal(answer.status, 401);
    assert.deepEqual(challenge(answer), { scope: 'read write', resource_metadata: METADATA });
  }
  assert.equal(server.requests.length, 0);
});

test('a token needs every scope, from "scope" or "scp"', async (lab) => {
  const servers = [await lab.scripted()];
  const edge = await authEdge(lab, [key], { servers, settings: '"scope=read, write"' });

  for (const claims of [
    { scope: 'write x read' },
    { scp: 'read write' },
    { scp: ['read', 'write'] },
  ])
    assert.equal(await status(edge, key.token(claims)), 200);

  for (const scope of [undefined, 'read', 'read writer', 'Read write', ['read write'], 7]) {
    const token = key.token({ scope });
    for (const answer of [await send(edge, token), await send(edge, token)]) {
      const { error, scope: wanted, resource_metadata: url } = challenge(answer);
      assert.deepEqual(
        [answer.status, error, wanted, url],
        [403, 'insufficient_scope', 'read write', METADATA],
      );
    }
  }
});

test('keys that are weak, secret or for another use verify nothing', async (lab) => {
  const weak = new Key('weak', 'RS256', { bits: 1024 });
  const unfit = [
    weak.jwk,
    { ...rsa.jwk, use: 'enc' },
    { ...rsa.jwk, key_ops: ['encrypt'] },
    { ...rsa.jwk, alg: 'RSA-OAEP' },
    { ...rsa.jwk, n: 'A===' },
    { ...key.jwk, x: key.jwk.y },
    { kty: 'oct', k: 'c2VjcmV0' },
    7,
  ];
  const servers = [await lab.scripted()];
  const edge = await authEdge(lab, [...unfit, key], { servers, server: METRICS });

  assert.equal((await scrape(edge)).value('auth_keys'), 1);
  for (const each of [weak, rsa]) assert.equal(await status(edge, each.token()), 401);
});

test('a token that one location has accepted is checked anew by another', async (lab) => {
  const other = (name, text) => `location /${name} { ${text} proxy_pass http://workers; }`;
  const edge = await authEdge(lab, [key], {
    servers: [await lab.scripted()],
    location: 'rewrite ^/mcp/(.*) /$1 last;',
    server: `${other('audience', `${AUTH} audience=api://app;`)}
      ${other('keys', `${AUTH}; ${keyFile(lab, stranger)}`)}
      ${other('root', `mcp_auth issuer=${ISSUER} resource=https://mcp.example.com;`)}`,
  });
  const token = key.token();

  assert.equal(await status(edge, token), 200);
  for (const path of ['/audience', '/keys', '/root', '/mcp/audience', '/mcp/keys'])
    assert.equal(await status(edge, token, { path }), 401, path);

  assert.equal(await status(edge, key.token({ aud: 'api://app' }), { path: '/audience' }), 200);
  for (const aud of ['https://mcp.example.com', 'https://mcp.example.com/'])
    assert.equal(await status(edge, key.token({ aud }), { path: '/root' }), 200);
});

test('a token that was accepted is refused once it has expired', async (lab) => {
  const edge = await authEdge(lab, [key], { servers: [await lab.scripted()] });
  let token;
  await waitFor(async () => (await status(edge, (token = key.token({ exp: now() + 2 })))) === 200);
  await waitFor(async () => (await status(edge, token)) === 401, 'the refusal');
  assert.equal(challenge(await send(edge, token)).error_description, 'the token has expired');
});

test('a token is verified once, until others crowd it out', needsBuild('debug'), async (lab) => {
  const edge = await authEdge(lab, [key], {
    servers: [await lab.scripted()],
    http: 'large_client_header_buffers 2 1m;',
    server: `location /small { ${AUTH}; error_log verified.log debug; empty_gif; }
      location /large { ${AUTH}; empty_gif; }`,
  });
  const token = key.token();
  const verified = async () => {
    assert.equal((await request(edge, { path: '/small', token })).status, 200);
    return readText(`${edge.dir}/verified.log`).match(/auth verifies a token/g).length;
  };
  assert.deepEqual([await verified(), await verified()], [1, 1]);

  // Each takes 1.6 MiB of the cache's 32.
  for (const jti of range(24)) {
    const large = key.token({ jti, padding: 'x'.repeat(700_000) });
    assert.equal((await request(edge, { path: '/large', token: large })).status, 200);
  }
  assert.deepEqual([await verified(), await verified()], [2, 2]);
});

test('variables hold the claims of a valid token, as text fit for a header', async (lab) => {
  const expected = {
    subject: 'ann',
    owner: `${ISSUER}#ann`,
    scope: 'read write',
    resource_metadata: METADATA,
    claim_name: 'Ann%0D%0AX-Admin: 1',
    claim_groups: 'staff,a%2Cadmins,7',
    claim_realm_access_roles: 'intern,user',
    claim_https___example_com_team: 'blue',
    claim_verified: 'true',
    claim_role: 'exact',
    claim_absent: undefined,
  };
  const claims = {
    scp: ['read', 'write'],
    name: 'Ann\r\nX-Admin: 1',
    groups: ['staff', 'a,admins', 7],
    realm_access: { roles: ['intern', 'user'] },
    'https://example.com/Team': 'blue',
    verified: true,
    Role: 'other',
    role: 'exact',
  };
  const server = await lab.scripted();
  const edge = await authEdge(lab, [key], {
    servers: [server],
    pass: passVariables(...Object.keys(expected)),
    location: 'if ($mcp_auth_subject = bob) { return 451; }',
    log: ['mcp_auth_subject', 'mcp_auth_claim_role', 'mcp_auth_refusal'],
  });

  await send(edge, key.token(claims));
  for (const [name, value] of Object.entries(expected))
    assert.equal(server.requests[0].headers[name], value, name);

  assert.equal(await status(edge, key.token({ sub: 'bob' })), 451);
  const entry = await (await send(edge, stranger.token(claims))).logged();
  assert.equal(entry.mcp_auth_refusal, 'signature');
  assert.deepEqual(
    [entry.status, entry.mcp_auth_subject, entry.mcp_auth_claim_role],
    [401, '', ''],
  );
});

test('limit_req counts for each user, and counts bad tokens by address', async (lab) => {
  const edge = await authEdge(lab, [key], {
    servers: [await lab.scripted()],
    http: `limit_req_status 429;
      limit_req_zone $mcp_auth_subject zone=users:1m rate=1r/m;
      limit_req_zone $binary_remote_addr zone=addresses:1m rate=1r/m;`,
    location: 'limit_req zone=users;',
    server: `location /other { ${AUTH}; limit_req zone=addresses; }`,
  });
  const as = (sub, jti) => status(edge, key.token({ sub, jti }));

  assert.equal(await status(edge, stranger.token()), 401);
  assert.deepEqual([await as('ann', 1), await as('ann', 2), await as('bob', 3)], [200, 429, 200]);
  for (const expected of [401, 429])
    assert.equal(await status(edge, 'x', { path: '/other' }), expected);
});

test('a preflight passes, and no other OPTIONS', async (lab) => {
  const server = await lab.scripted((exchange) => exchange.reply(204));
  const edge = await authEdge(lab, [key], { servers: [server] });
  const headers = { origin: 'https://app.example', 'Access-Control-Request-Method': 'POST' };
  const ask = async (options) => (await request(edge, { method: 'OPTIONS', ...options })).status;
  const body = JSON.stringify(initializeRequest());

  for (const http2 of [false, true]) {
    assert.equal(await ask({ http2, headers }), 204);
    assert.equal(await ask({ http2 }), 401);
    assert.equal(await ask({ http2, headers, method: 'GET' }), 401);
    assert.equal(await ask({ http2, headers, token: stranger.token() }), 401);
    assert.equal(await ask({ http2, headers: { ...headers, 'mcp-session-id': 'x' } }), 401);
    assert.equal(
      await ask({ http2, body, headers: { ...headers, 'content-length': body.length } }),
      401,
    );
  }
  assert.equal(await ask({ http2: true, body, headers }), 401);
  assert.equal(await ask({ body, headers: { ...headers, 'transfer-encoding': 'chunked' } }), 401);
  assert.equal(server.requests.length, 2);
});

test('a bad token is refused before a bad body', async (lab) => {
  const server = await lab.scripted();
  const edge = await authEdge(lab, [key], {
    servers: [server],
    location: 'mcp_deny_tool wipe;',
    server: `location /near { ${AUTH}; satisfy any; allow all; mcp_inspect on; empty_gif; }`,
    log: ['mcp_auth_refusal'],
  });

  for (const body of ['', '{}', '[]', 'x'.repeat(100_000)]) {
    for (const http2 of [false, true]) {
      const answer = await send(edge, undefined, { body, http2 });
      assert.deepEqual([answer.status, challenge(answer).resource_metadata], [401, METADATA]);
      const entry = await answer.logged();
      assert.deepEqual([entry.mcp_outcome, entry.mcp_auth_refusal], ['nginx_refused', 'missing']);
      assert.equal(await status(edge, stranger.token(), { body, http2 }), 401);
      assert.equal(await status(edge, key.token(), { body, http2 }), 400);
    }
  }
  assert.equal(await status(edge, undefined, { body: '[]', path: '/near' }), 400);
  assert.equal(server.requests.length, 0);
});

test('it is inherited, and works with "off", "satisfy" and error_page', async (lab) => {
  const edge = await lab.edge({
    auth: true,
    servers: [await lab.scripted()],
    http: `${AUTH}; ${keyFile(lab, key)}`,
    server: `location /metrics { mcp_auth off; mcp_metrics; }
      location /near { satisfy any; allow 127.0.0.1; deny all; empty_gif; }
      location /far { satisfy any; deny all; empty_gif; }
      location /page { error_page 401 /mcp; }
      location /files { try_files /none /mcp; }
      location /limited { limit_except GET { allow all; } proxy_pass http://workers; }`,
  });

  for (const path of ['/mcp', '/page', '/files', '/limited', '/far', '/nowhere']) {
    const answer = await send(edge, undefined, { path });
    assert.equal(answer.status, 401, path);
    assert.equal(answer.headers['www-authenticate'], `Bearer resource_metadata="${METADATA}"`);
  }
  assert.equal(await status(edge, key.token(), { path: '/files' }), 200);

  const near = await request(edge, { path: '/near' });
  assert.deepEqual([near.status, near.headers['www-authenticate']], [200, undefined]);
  assert.equal((await request(edge, { path: '/far', token: key.token() })).status, 200);
  assert.equal((await scrape(edge)).value('auth_refusals_total'), 6);
});
