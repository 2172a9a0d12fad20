# shellcheck shell=bash disable=SC2154
# A real OAuth server, and the vendors' own clients, which the broker's requests for tokens are held to.

[ -x /usr/bin/node ] || debian_packages nodejs npm
npm_environment oauth oidc-provider@9.13.3 @octokit/auth-app@8.3.1
python_environment oauth-clients google-auth==2.62.2 msal==1.39.0 requests
