// oidc-provider as an issuer, and official clients that log in to it.
import { randomUUID } from 'node:crypto';
import { createInterface } from 'node:readline';
import path from 'node:path';
import Provider from 'oidc-provider';
import { Key } from './auth.js';
import { pythonBinary } from './backends.js';
import { httpServer } from './http-server.js';
import { connect } from './official.js';
import { Process } from './process.js';
import { readText, repoPath } from './util.js';

/** No request goes there: logIn() stops at the redirect. */
const CALLBACK = 'http://127.0.0.1/callback';

const CLIENT = {
  redirect_uris: [CALLBACK],
  grant_types: ['authorization_code', 'refresh_token'],
  response_types: ['code'],
  token_endpoint_auth_method: 'none',
};

export class Issuer {
  /** Each token that it has issued: { user, grant }. */
  issued = [];

  /** While this is set, it cuts every connection. */
  down = false;

  /** `roles` maps a user to that claim. A login's token lasts `seconds`, a refreshed one an hour. */
  static async start(lab, { roles = {}, seconds = 3600 } = {}) {
    const issuer = Object.assign(new Issuer(), { roles, seconds });
    const address = await httpServer(lab, (req, res) => issuer.#serve(req, res));
    issuer.url = `http://${address}`;
    issuer.rotate();
    return issuer;
  }

  /** Signs with a new key, and withdraws the old one. Grants and clients stay. */
  rotate() {
    const { kid, alg, pair } = new Key(randomUUID(), 'RS256');
    const refreshes = (ctx) => ctx.oidc.params.grant_type === 'refresh_token';
    const resourceIndicators = {
      useGrantedResource: () => true,
      getResourceServerInfo: () => ({ scope: 'mcp', accessTokenFormat: 'jwt' }),
    };

    this.provider = new Provider(this.url, {
      jwks: { keys: [{ ...pair.privateKey.export({ format: 'jwk' }), kid, alg }] },
      cookies: { keys: ['cookies'] },
      scopes: ['openid', 'offline_access', 'mcp'],
      features: {
        devInteractions: { enabled: false },
        registration: { enabled: true },
        resourceIndicators,
      },
      ttl: {
        AccessToken: (ctx) => (refreshes(ctx) ? 3600 : this.seconds),
        ...{ Grant: 3600, Interaction: 3600, RefreshToken: 3600, Session: 3600 },
      },
      findAccount: (ctx, accountId) => ({ accountId, claims: () => ({ sub: accountId }) }),
      issueRefreshToken: () => true,
      expiresWithSession: () => false,
      rotateRefreshToken: false,
      extraTokenClaims: (ctx, { accountId: user }) => {
        this.issued.push({ user, grant: ctx.oidc.params.grant_type });
        return { roles: this.roles[user] ?? [] };
      },
    });
    this.callback = this.provider.callback();
  }

  async #serve(req, res) {
    if (this.down) return req.socket.destroy();
    if (!req.url.startsWith('/interaction/')) return this.callback(req, res);

    const { params } = await this.provider.interactionDetails(req, res);
    const accountId = req.headers['x-user'];
    const grant = new this.provider.Grant({ accountId, clientId: params.client_id });
    grant.addOIDCScope(params.scope);
    grant.addResourceScope(params.resource, params.scope);
    const result = { login: { accountId }, consent: { grantId: await grant.save() } };
    return this.provider.interactionFinished(req, res, result);
  }

  /** Does what a user's browser would. Resolves to the parameters of the callback. */
  async logIn(user, url) {
    const cookies = new Map();
    while (!String(url).startsWith(CALLBACK)) {
      const cookie = [...cookies.values()].join('; ');
      const answer = await fetch(url, { redirect: 'manual', headers: { cookie, 'x-user': user } });
      const text = await answer.text();
      if (!answer.headers.has('location')) throw new Error(`the login failed: ${text}`);
      for (const [pair, name] of answer.headers.getSetCookie().map((c) => /^(.*?)=[^;]*/.exec(c)))
        cookies.set(name, pair);
      url = new URL(answer.headers.get('location'), url);
    }
    if (!url.searchParams.has('code')) throw new Error(`the login failed: ${url}`);
    return url.searchParams;
  }

  /** An official TypeScript client that knows only the edge's URL. The options are connect()'s. */
  async typescript(edge, user, options) {
    const saved = {};
    const keep = (name) => (value) => void (saved[name] = value);
    const authProvider = {
      redirectUrl: CALLBACK,
      clientMetadata: CLIENT,
      clientInformation: () => saved.client,
      saveClientInformation: keep('client'),
      tokens: () => saved.tokens,
      saveTokens: keep('tokens'),
      codeVerifier: () => saved.verifier,
      saveCodeVerifier: keep('verifier'),
      discoveryState: () => saved.discovery,
      saveDiscoveryState: keep('discovery'),
      redirectToAuthorization: keep('url'),
    };

    const authorize = async (transport) => {
      const callback = await this.logIn(user, saved.url);
      await transport.finishAuth(callback.get('code'), callback.get('iss'));
    };

    return connect(edge, { ...options, authProvider, authorize });
  }

  /** The same with the official Python client. It has call() alone. */
  async python(edge, user) {
    const { lab, url, options } = edge;
    const log = path.join(lab.dir, `${lab.uniqueName('oauth')}.log`);
    const args = [repoPath('t/clients/oauth.py'), url, options.tls.ca, JSON.stringify(CLIENT)];
    const program = new Process(pythonBinary(), args, { log, pipes: true });
    const lines = createInterface({ input: program.child.stdout })[Symbol.asyncIterator]();
    const send = (text) => program.child.stdin.write(`${text}\n`);
    lab.closeFirst(() => program.kill());

    const answer = async () => {
      for (;;) {
        const { value, done } = await lines.next();
        if (done) throw new Error(`the Python client ended:\n${readText(log)}`);
        const { login, isError, text } = JSON.parse(value);
        if (isError) throw new Error(text);
        if (!login) return text && JSON.parse(text);
        send(`login ${await this.logIn(user, login)}`);
      }
    };

    await answer();
    return {
      call(tool = 'whoami') {
        send(`call ${tool}`);
        return answer();
      },
    };
  }
}
